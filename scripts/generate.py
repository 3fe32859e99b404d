"""`python -m scripts.generate` rewrites every text that derives from the source. A test fails if one is stale."""

from pathlib import Path

from scripts import chart, examples, reference, schemas

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def files() -> dict[str, str]:
    """Returns the text of every generated file, by its path in the repository."""
    texts = {page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8") for page in PAGES}
    with examples.client_process() as client:
        return {
            **{name: examples.refreshed(text, client) for name, text in texts.items()},
            "docs/commands.md": reference.page(),
            "manifests/gpu-top.yaml": client.submit(examples.output, "manifests --offline").result(),
            **schemas.files(),
            **chart.files(),
        }


if __name__ == "__main__":
    for name, content in files().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(content, encoding="utf-8")
