"""Builds the compiled core. Everything else is declared in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

NATIVE = "loader/shardline_loader/native"

core = Extension(
    "shardline_loader.native._core",
    sources=sorted(glob(f"{NATIVE}/**/*.c", recursive=True)),
    depends=sorted(glob(f"{NATIVE}/**/*.h", recursive=True)),
    include_dirs=[NATIVE],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    # A fused multiply-add rounds differently, and batches must be the same on every CPU.
    extra_compile_args=["-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Wextra"],
    py_limited_api=True,
)

setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
