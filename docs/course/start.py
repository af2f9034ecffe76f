"""Write a chapter's code to a file that you can run and edit: `python docs/course/start.py 1`."""

import argparse
import re
from pathlib import Path

CHAPTERS = {int(path.name[0]): path for path in sorted(Path(__file__).parent.glob("[1-9]-*.md"))}


def script(chapter: Path) -> str:
    """The chapter's blocks up to its solution, and the call that marks the exercise."""
    lesson = chapter.read_text(encoding="utf-8").partition("<details")[0]
    blocks = re.findall(r"^```python\n(.*?)^```$", lesson, re.DOTALL | re.MULTILINE)
    return "\n\n".join([*blocks, "mark()\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Write chapterN.py: a chapter's code, without the solution.")
    parser.add_argument("chapter", type=int, choices=CHAPTERS)
    number = parser.parse_args().chapter
    name = f"chapter{number}.py"
    try:
        with open(name, "x", encoding="utf-8") as file:
            file.write(script(CHAPTERS[number]))
    except FileExistsError:
        parser.error(f"{name} exists and may hold your work. Rename or delete it first.")
    except OSError as error:
        parser.error(str(error))
    print(f"Wrote {name}. Fill in the gaps near its end, and run `python {name}`.")


if __name__ == "__main__":
    main()
