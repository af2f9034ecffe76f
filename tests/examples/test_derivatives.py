import re

from tests.examples.test_generative import main


def numbers(capsys):
    return {name: float(number) for name, number in re.findall(r"^(.+): ([\d.]+)", capsys.readouterr().out, re.M)}


def test_the_physics_informed_network_reaches_the_known_solution(capsys):
    main("pinn.py")(["--steps", "400"])
    assert numbers(capsys)["largest error"] < 0.03


def test_the_wasserstein_gan_finds_the_mean_and_the_covariance(capsys):
    main("wgan_gp.py")(["--steps", "150"])
    assert max(numbers(capsys).values()) < 0.12


def test_maml_learns_to_adapt_in_one_step(capsys):
    main("maml.py")(["--steps", "150"])
    assert numbers(capsys)["error after one step, trained"] < 0.2  # without the step, none can do better than 0.87


def test_newtons_method_finds_the_gaussian_process_in_a_few_steps(capsys):
    main("gaussian_process.py")()
    output = capsys.readouterr().out
    assert output.count("step") <= 8
    for found, true in re.findall(r"([\d.]+) \(drawn with ([\d.]+)\)", output):
        assert abs(float(found) / float(true) - 1) < 0.1
    assert output.count("drawn with") == 3
