"""Which binaries the gate may hand to the driver."""

from tests.support.checks import run_script


def test_a_kernel_that_needs_more_than_a_plain_launch_is_recognised():
    output = run_script(
        """
        from tests.support.planning import meta, plan_for
        from torch_tritonops.runtime.compiler import compile_variant, is_launched_plainly

        variant = plan_for("unsqueeze_copy", meta((8, 8)), 0).launches[0].variant
        kernel = compile_variant(variant, 90)
        ptx, metadata = kernel.asm["ptx"], kernel.metadata
        print(is_launched_plainly(kernel, variant))
        for change in {"global_scratch_size": 128}, {"num_ctas": 2}, {"num_warps": 1}:
            kernel.metadata = metadata._replace(**change)
            print(is_launched_plainly(kernel, variant))
        kernel.metadata = metadata
        for other in ptx.replace("_copy(", "_copy(.param .u64 more,"), ptx.replace(".u32", ".u64"):
            kernel.asm["ptx"] = other
            print(is_launched_plainly(kernel, variant))
        """,
        TRITON_INTERPRET=None,
    )
    assert output.split() == ["True"] + ["False"] * 5


def test_a_kernels_place_in_the_disk_cache_does_not_depend_on_those_before_it():
    script = """
        import os, triton
        from torch_tritonops.runtime import compiler
        from tests.support.planning import meta, plan_for
        from torch_tritonops.runtime.compiler import compile_variant

        x = meta((600, 600))
        calls = ("sum", x, [0], False, None), ("neg", x[:, ::2]), ("unsqueeze_copy", x.T, 0)
        calls += (("mul", x, x.T), ("native_layer_norm", x, [600], None, None, 1e-5))
        variants = [plan_for(*call).launches[0].variant for call in calls]
        triton.compile = lambda source, *options: source.hash()
        compiler._is_whole = lambda kernel: True
        print(*sorted(compile_variant(each, 90) for each in variants[:: int(os.environ["ORDER"])]))
        """
    forwards, backwards = (run_script(script, TRITON_INTERPRET=None, ORDER=x) for x in (1, -1))
    assert len(set(forwards.split())) == 5
    assert forwards == backwards


def test_a_damaged_kernel_in_the_disk_cache_is_compiled_again(tmp_path):
    script = """
        import os, pathlib
        from tests.support.planning import meta, plan_for
        from torch_tritonops.runtime.compiler import binary_of

        variant = plan_for("unsqueeze_copy", meta((8, 8)), 0).launches[0].variant
        whole, cache = binary_of(variant, 90), pathlib.Path(os.environ["TRITON_CACHE_DIR"])
        damages = ("*.cubin", 0), ("*.cubin", 1000), ("*.ptx", 0), ("t*.json", 9), ("*.*", 0)
        for pattern, length in damages:
            assert [os.truncate(each, length) for each in cache.glob(f"*/{pattern}")]
            assert binary_of(variant, 90) == whole
            assert [each.read_bytes() for each in cache.glob("*/*.cubin")] == [whole.cubin]
        print("mended")
    """
    assert run_script(script, TRITON_INTERPRET=None, TRITON_CACHE_DIR=tmp_path) == "mended\n"
