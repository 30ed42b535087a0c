"""What to tell a user who names an op that we do not have."""

import difflib
import re

from ..families import OPS
from ..tables import in_words

_MOST_SUGGESTIONS = 4


def describe_unknown(name: object, place: str = "") -> str:
    """Return an error's message with the nearest names. `place` says where the name was given."""
    nearest = _nearest(str(name).lower())
    guess = f" Did you mean {in_words(nearest, 'or')}?" if nearest else ""
    return f"unknown op {name!r}{place}.{guess} `torch-tritonops ops` lists them all."


def _nearest(name: str) -> list[str]:
    """Return the ops that a user may have meant.

    Users often know an op by the function that reaches it, as `im2col` by `F.unfold`.
    """
    word = re.sub(r"^(aten::|(torch|f|nn|functional|ops|aten)\.)+", "", name).partition(".")[0]
    reaching = [
        op for op in OPS if word in re.findall(r"\w+", " ".join(OPS[op].reached_by).lower())
    ]
    holding = [op for op in OPS if f"_{word}_" in f"_{op}_"]
    alike = [] if reaching or holding else difflib.get_close_matches(word, OPS)
    exact = [word] if word in OPS else []
    return list(dict.fromkeys(exact or reaching + holding + alike))[:_MOST_SUGGESTIONS]
