"""The checks of assignments 1 to 3. Each gets the student's namespace and the solutions', and raises if they differ."""

from typing import Any

import numpy as np

from minigrad.course.grading.compare import (
    call,
    case,
    kind,
    normal,
    parameters,
    require,
    same,
    same_function,
    same_layer,
    stays_float32,
    twins,
    unpack,
)


def check_relu(student: Any, key: Any) -> None:
    backward = "Which inputs, if they moved a little, would move the output? `dy` has to pass through those."
    for x in (normal(5, 3), normal(2, 3, 4)):
        same_layer(student, key, lambda m: m.ReLU(), x, "Each number is treated by itself.", backward)


def check_linear(student: Any, key: Any) -> None:
    forward = "`weight` has one row for each output. Is the bias added?"
    backward = "Write out one y[b, o] as a sum, and see in which of them each number appears."
    same_layer(student, key, lambda m: m.Linear(3, 4), normal(5, 3), forward, backward)
    same_layer(student, key, lambda m: m.Linear(4, 4), normal(4, 4), forward, backward)
    same_layer(student, key, lambda m: m.Linear(3, 4), normal(2, 5, 3), forward, backward)


def check_sequential(student: Any, key: Any) -> None:
    forward = "Does each layer get the output of the one before?"
    backward = "In which order does the gradient meet the layers, and does each get its own trace?"

    def one_layer_twice(m: Any) -> Any:
        twice = m.Linear(3, 3)
        return m.Sequential(twice, m.Sequential(m.ReLU(), m.Linear(3, 3)), twice)

    def mlp(m: Any) -> Any:
        return m.Sequential(m.Linear(3, 3), m.ReLU(), m.Linear(3, 3))

    same_layer(student, key, mlp, normal(5, 3), forward, backward)
    with case("a layer that is used twice, and a Sequential inside another"):
        same_layer(student, key, one_layer_twice, normal(5, 3), forward, backward)
    with case("twelve layers"):
        same_layer(
            student, key, lambda m: m.Sequential(*(m.Linear(3, 3) for _ in range(12))), normal(5, 3), forward, backward
        )


def check_cross_entropy(student: Any, key: Any) -> None:
    labels, results = np.array([2, 0, 1, 2, 0]), ("loss", "dlogits")
    hint = "Each row is a softmax of its own, and only its label's entry is treated apart."
    same_function(student, key, "cross_entropy", (normal(5, 4), labels), results, hint)
    with case("logits in the thousands"):
        hint = "Take the logarithm on paper, where a probability too small for a float does no harm."
        same_function(student, key, "cross_entropy", (normal(5, 3) * 3000, labels), results, hint)


def _gradients(model: Any, x: np.ndarray) -> Any:
    y, trace = model.traced_forward(x)
    return model.backprop(trace, normal(*y.shape))[1]


def _same_updates(student: Any, key: Any, build: Any, gradient_hint: str, multiplier_hint: str) -> None:
    """`update` hands the applyer the solution's gradients and multipliers, and changes nothing itself."""
    model, solved = twins(student, key, build)
    applyer, expected = student.Applyer({}), key.Applyer({})
    model.update(applyer, _gradients(solved, normal(5, 3)))
    solved.update(expected, _gradients(solved, normal(5, 3)))
    own = parameters(model)
    for path, parameter in parameters(solved).items():
        require(np.array_equal(own[path].data, parameter.data), f"`update` changes `{path}`. Only the optimizer may.")
        require(own[path] in applyer.updates, f"`{path}` never reaches the applyer that `update` was given.")
        (grad, multiplier), (expected_grad, expected_multiplier) = (
            applyer.updates[own[path]],
            expected.updates[parameter],
        )
        require(
            np.shape(grad) == expected_grad.shape and np.allclose(grad, expected_grad),
            f"The applyer gets another gradient for `{path}` than the one in `grads`. {gradient_hint}",
        )
        require(
            np.isclose(multiplier, expected_multiplier),
            f"The multiplier of `{path}` arrives as {multiplier:g}, not {expected_multiplier:g}. {multiplier_hint}",
        )


def check_update(student: Any, key: Any) -> None:
    hints = "Hand each over once, as it is.", "Is a child's own `update` called? A wrapper overrides it."
    with case("Linear(3, 3)"):
        _same_updates(student, key, lambda m: m.Linear(3, 3), *hints)
    with case("Sequential(Linear(3, 3), ReLU(), LR(Sequential(Linear(3, 3)), 0.5))"):
        _same_updates(
            student,
            key,
            lambda m: m.Sequential(m.Linear(3, 3), m.ReLU(), m.LR(m.Sequential(m.Linear(3, 3)), 0.5)),
            *hints,
        )


def check_lr(student: Any, key: Any) -> None:
    def nested(m: Any) -> Any:
        return m.Sequential(m.Linear(3, 3), m.LR(m.LR(m.Linear(3, 3), 0.5), 0.2), m.Linear(3, 3))

    unchanged = "`LR` changes the rate alone, not the function or its gradient."
    hints = unchanged, "Nested multipliers multiply, and a layer outside the wrapper keeps its rate."
    same_layer(student, key, lambda m: m.LR(m.Linear(3, 4), 0.3), normal(5, 3), unchanged, unchanged)
    with case("Sequential(Linear(3, 3), LR(LR(Linear(3, 3), 0.5), 0.2), Linear(3, 3))"):
        _same_updates(student, key, nested, *hints)


def check_adam(student: Any, key: Any) -> None:
    hints = [
        "Both running means start at 0: are they corrected for that? Use the `lr` that is passed, and `self.eps`.",
        "The first step was right. Are both means and the count kept, as they were before the correction?",
    ]
    adam, solved_adam = (m.Adam(lr=7.0, betas=(0.8, 0.95), eps=0.01) for m in (student, key))
    pairs = [[m.Parameter(normal(2, 3, seed=seed)) for m in (student, key)] for seed in (0, 1)]
    for parameter in (*pairs[0], *pairs[1]):
        parameter.data = parameter.data.astype(float)
    for move, which in enumerate([0, 0, 0, 1, 0, 1]):
        (parameter, solved), grad = pairs[which], normal(2, 3, seed=10 + move)
        with case(f"move {move + 1} of one Adam, betas={adam.betas}, eps={adam.eps}, lr=0.1"):
            start = parameter.data.copy()
            call(adam.move, parameter, grad, 0.1)
            solved_adam.move(solved, grad, 0.1)
            require(not np.array_equal(parameter.data, start), "`move` leaves `parameter.data` as it was.")
            hint = hints[min(move, 1)] if move < 3 else "A second parameter came. Has each its own means and count?"
            same("the change of parameter.data", parameter.data - start, solved.data - start, hint)
    parameter = student.Parameter(normal(2, 3))
    adam.move(parameter, normal(2, 3).astype(np.float32), 0.1)
    stays_float32("parameter.data", parameter.data)


def check_train_step(student: Any, key: Any) -> None:
    model, solved = twins(student, key, lambda m: m.Sequential(m.Linear(3, 4), m.ReLU(), m.Linear(4, 3)))
    adam, solved_adam = student.Adam(0.05), key.Adam(0.05)
    for step in range(1, 4):
        x, labels = normal(6, 3, seed=step), np.arange(6) % 3
        with case(f"step {step} of a small network"):
            loss = call(student.train_step, model, adam, x, labels)
            same("the loss", loss, key.train_step(solved, solved_adam, x, labels), "It is that from before the step.")
            own = parameters(model)
            for path, parameter in parameters(solved).items():
                require(
                    np.allclose(own[path].data, parameter.data, atol=1e-6),
                    "The loss is right, but the parameters after the step are not. Does the optimizer that was "
                    "passed take one step, with the gradients of this loss?",
                )


def check_sum_to(student: Any, key: Any) -> None:
    hint = "Broadcasting adds axes on the left, and stretches axes of size 1."
    for broadcast, shape in [
        ((4, 3), (4, 3)), ((4, 3), (3,)), ((4, 3), (4, 1)), ((3, 3), (3,)), ((2, 4, 5, 3), (4, 1, 3)),
        ((2, 4, 3), (1, 4, 1)), ((1, 3), (3,)), ((2, 4, 3), ()),
    ]:  # fmt: skip
        same_function(student, key, "sum_to", (normal(*broadcast), shape), ("the result",), hint)


def _only_entry(student: Any, method: str, y: Any, tape: list, inputs: tuple) -> Any:
    """The `backward` of the entry that an operation has put on an empty tape."""
    require(isinstance(y, student.Tensor), f"`{method}` should return a Tensor, but returns {kind(y)}.")
    require(len(tape) == 1 and tape[0][0] is y, f"`{method}` should put its result on the tape, as one entry.")
    require(
        tuple(map(id, tape[0][1])) == tuple(map(id, inputs)),
        f"The entry of `{method}` has the wrong inputs, or has them in another order than `{method}` gets them.",
    )
    return tape[0][2]


def check_record(student: Any, key: Any) -> None:
    for shapes in [((4, 3), (4, 3)), ((4, 3), (3,)), ((4, 1), (2, 1, 3))]:
        with case(f"a * b, of the shapes {shapes[0]} and {shapes[1]}"):
            tape: list = []
            a, b = (student.Tensor(normal(*shape, seed=seed), tape) for seed, shape in enumerate(shapes))
            solved = key.Tensor(a.data.copy(), []) * key.Tensor(b.data.copy(), [])
            backward = _only_entry(student, "__mul__", y := a * b, tape, (a, b))
            same("(a * b).data", y.data, solved.data)
            dy = normal(*solved.data.shape, seed=2)
            got, expected = unpack(call(backward, dy), "backward", "da", "db"), solved.tape[0][2](dy)
            for name, grad, expected_grad in zip(("da", "db"), got, expected, strict=True):
                same(name, grad, expected_grad, "If one factor grows by 1, by how much does the product?")

    with case("x.through(Linear(3, 4))"):
        layer, solved = twins(student, key, lambda m: m.Linear(3, 4))
        x, dy = student.Tensor(normal(5, 3), []), normal(5, 4)
        backward = _only_entry(student, "through", y := x.through(layer), x.tape, (x, layer))
        student.Tensor(normal(5, 3, seed=1), []).through(layer)  # another use, which must not disturb the first
        expected_y, trace = solved.traced_forward(normal(5, 3))
        same("y.data", y.data, expected_y)
        got = unpack(call(backward, dy), "backward", "dx", "grads")
        for name, grad, expected_grad in zip(("dx", "grads"), got, solved.backprop(trace, dy), strict=True):
            same(name, grad, expected_grad, "Does each entry keep the trace of its own call?")


PROGRAMS = {
    "a * b": "Each input of an entry gets its own share of what `backward` returns.",
    "(a + b) * c": "An entry can be played only once the gradient of its output is complete.",
    "a + b + a * c": "A tensor that is used twice gets a share from each use.",
    "(h := a * b) * h + h": "A tensor that is used twice gets a share from each use.",
    "a.record(2 * a.data, (a, a), lambda dy: (dy, dy))": "A tensor may be an input of one entry twice.",
    "layer(layer(a))": "A module that is used twice gets a dict from each use.",
    "[a * c, a * b, b * c][1]": "Some entries do not lead to `y`.",
}


def check_play_back(student: Any, key: Any) -> None:
    def run(m: Any, layer: Any, program: str) -> tuple[dict[str, Any], Any]:
        tape: list = []
        names = {name: m.Tensor(normal(4, 3, seed=seed), tape) for seed, name in enumerate("abc")} | {"layer": layer}
        return names, eval(program, dict(names))

    layer, solved = twins(student, key, lambda m: m.Linear(3, 3))
    dy = normal(4, 3, seed=5)
    for program, hint in PROGRAMS.items():
        (names, y), (solved_names, solved_y) = run(student, layer, program), run(key, solved, program)
        expected, entries = key.play_back(solved_y, dy), list(y.tape)
        with case(f"y = {program}"):
            got = call(student.play_back, y, dy)
            require(isinstance(got, dict), f"`play_back` should return a dict, but returns {kind(got)}.")
            require(y.tape == entries, "`play_back` changes the tape, so it could not be played a second time.")
            require(y in got, "The result lacks `y` itself, whose gradient is `dy`.")
            for name, source in solved_names.items():
                if source in expected:
                    require(names[name] in got, f"The result has no gradient for `{name}`. {hint}")
                    same(f"result[{name}]", got[names[name]], expected[source], hint)


def check_taped(student: Any, key: Any) -> None:
    def gated(m: Any) -> Any:
        class Gated(m.Taped):
            def __init__(self) -> None:
                self.gate, self.body, self.unused, self.sizes = m.Linear(3, 1), m.Linear(3, 3), m.Linear(3, 3), [3, 1]

            def call(self, x: Any) -> Any:
                return x + self.gate(x) * self.body(self.body(x))

        return Gated()

    backward = "`play_back` has every gradient that you need, under the tensor or module that it belongs to."
    with case("Residual(Linear(3, 3), ReLU())"):
        same_layer(student, key, lambda m: m.Residual(m.Linear(3, 3), m.ReLU()), normal(5, 3), backward=backward)
    with case("a module with the children `gate`, `body` and `unused`, and a list `sizes`"):
        same_layer(student, key, gated, normal(5, 3), backward=backward)
