"""Our own source files, for running where sealrun is not installed."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def program(main: str, *parts: str) -> dict[str, bytes]:
    """A folder that Python can run: the package `main`, with its __main__.py at the top."""
    files = standalone(main, *parts)
    files["__main__.py"] = files.pop(f"sealrun/{main}/__main__.py")
    return files


def standalone(*parts: str) -> dict[str, bytes]:
    """These files or folders by import path, below empty packages that import nothing."""
    files: dict[Path, bytes] = {}
    for part in parts:
        for source in PACKAGE.glob(part if part.endswith(".py") else f"{part}/**/*.py"):
            name = "sealrun" / source.relative_to(PACKAGE)
            files[name] = source.read_bytes()
            for package in name.parents[:-1]:
                files.setdefault(package / "__init__.py", b"")
    return {name.as_posix(): files[name] for name in sorted(files)}
