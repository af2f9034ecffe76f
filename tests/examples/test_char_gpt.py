import runpy
from pathlib import Path

import pytest

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "char_gpt.py"))["main"]

LINE = "the quick brown fox jumps over the lazy dog, café.\n"
SMALL = ["--context", "16", "--width", "32", "--layers", "1"]


def test_it_learns_a_text_and_writes_it_on_past_its_context(tmp_path, capsys):
    path = tmp_path / "fox.txt"
    path.write_bytes((LINE * 40).replace("\n", "\r\n").encode("utf-8-sig"))
    sampling = ["--prompt", "the quick", "--length", "100", "--temperature", "0"]
    main([str(path), "--steps", "200", "--lr", "0.01", *SMALL, *sampling])
    assert capsys.readouterr().out.endswith("\n" + (LINE * 3)[:109] + "\n")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [(None, [], "No such file"), ("short", [], "needs 34 characters"), (LINE, ["--prompt", "X"], "lacks: 'X'")],
)
def test_bad_input_is_one_message(tmp_path, capsys, text, flags, message):
    path = tmp_path / "text.txt"
    if text is not None:
        path.write_text(text, encoding="utf-16")
    with pytest.raises(SystemExit, match="2"):
        main([str(path), *SMALL, *flags])
    assert message in capsys.readouterr().err
