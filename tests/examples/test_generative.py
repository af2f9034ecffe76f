import re
import runpy
from pathlib import Path

from minigrad import train


def main(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))["main"]


def test_the_vae_learns_to_use_its_code(tmp_path, capsys):
    main("vae.py")(["--epochs", "8", "--out", str(tmp_path)])
    first, *_, last = train.read_run(tmp_path).epochs
    assert last["valid_reconstruction"] < first["valid_reconstruction"] - 1 and last["valid_kl"] > 0.5
    assert "#" in capsys.readouterr().out.partition("random codes")[2]


def test_the_gan_finds_the_clusters(capsys):
    main("gan.py")(["--epochs", "5"])
    assert int(re.search(r"(\d) of 8 clusters", capsys.readouterr().out)[1]) >= 6
