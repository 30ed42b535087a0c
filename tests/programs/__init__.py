"""Programs that tests start. They import no other test code, and know nothing of pytest."""
