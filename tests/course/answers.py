"""Answers that students give, each as an edit of the solution."""

# By exercise: the solution's text, what the student wrote in its place, and words that the message must have.
WRONG = {
    "relu": [
        ("dy * trace, {}", "dy, {}", "`dx` is wrong"),
        ("dy * trace, {}", "dy * trace", "should return (dx, grads), but returns an array"),
        ("dy * trace, {}", "dy * trace, None", "`grads` should be a dict"),
        ("dy * trace, {}", "dy * np.where(trace, 1.0, 0.0), {}", "float64 for float32"),
        ("return dy * trace, {}", "dy[~trace] = 0; return dy, {}", "writes into `dy`"),
        ("return np.maximum(x, 0), x > 0", "x[x < 0] = 0; return x, x > 0", "writes into `x`"),
        ("return np.maximum(x, 0), x > 0", "self.x = x; return np.maximum(x, 0), x > 0", "stores `self.x`"),
    ],
    "linear": [
        ("dy_rows.T @ x_rows", "x_rows.T @ dy_rows", "Is it transposed?"),
        ("dy_rows.sum(0)", "dy_rows", "Is a sum or a mean missing?"),
        ("dy_rows.sum(0)", "dy_rows.mean(0)", "5 times too small"),
        ("dy_rows.sum(0)", "dy.sum(0)", "x of shape (2, 5, 3)"),
        (', "bias": dy_rows.sum(0)', "", "should have ['weight', 'bias']"),
        (" + self.bias.data, x", ", x", "Is the bias added?"),
        ("x @ self.weight.data.T", "x @ self.weight.data", "At engine.py, line"),
        ("dy @ self.weight.data", "dy @ self.weight", "`self.weight` is a Parameter, whose array is its `.data`"),
    ],
    "sequential": [
        ("reversed(vars(self).items())", "vars(self).items()", "In which order"),
        ("reversed(vars(self).items())", "sorted(vars(self).items())[::-1]", "twelve layers"),
        ("backprop(trace[name], dy)", "backprop(trace.pop(name), dy)", "second `backprop`"),
    ],
    "cross_entropy": [
        (" / len(labels)", "", "5 times too large"),
        ("[np.arange(len(labels)), labels].mean()", "[np.arange(len(labels)), labels].sum()", "5 times too large"),
        ("np.exp(log_p) - one_hot", "one_hot - np.exp(log_p)", "wrong sign"),
        ("logits - logits.max(1, keepdims=True)", "logits", "nan or inf"),
        ("shifted = logits - logits.max", "shifted = logits; shifted -= logits.max", "writes into `logits`"),
    ],
    "update": [
        ("member.update(applyer, grad)", "pass", "`self.0.weight` never reaches"),
        ("applyer.apply(member, grad)", "applyer.apply(member.data, grad)", "called from engine.py, line"),
        ("applyer.apply(member, grad)", "member.data -= grad", "Only the optimizer may"),
        ("applyer.apply(member, grad)", "applyer.apply(member, grad.T)", "another gradient"),
    ],
    "lr": [
        ("self.multiplier * multiplier)", "multiplier)", "Nested multipliers multiply"),
        (
            "return Applyer(self.updates, self.multiplier * multiplier)",
            "self.multiplier *= multiplier; return self",
            "`self.0.weight` arrives as 0.1, not 1",
        ),
        ("Applyer(self.updates, self", "Applyer({}, self", "never reaches"),
        ("self.module.backprop(trace, dy)", "self.module.backprop(trace, dy * self.multiplier)", "too small"),
    ],
    "adam": [
        (" / (1 - beta1**t)", "", "5 times too small"),
        ("parameter.data -= lr", "parameter.data += lr", "wrong sign"),
        ("parameter.data -= lr", "parameter.data -= self.lr", "70 times too large"),
        ("self.state[parameter] = t, mean, square", "pass", "The first step was right"),
        ("self.state.get(parameter, (0, 0.0, 0.0))", "next(iter(self.state.values()), (0, 0, 0))", "second parameter"),
        ("beta1, beta2 = self.betas", "beta1, beta2 = self.betas; grad *= 2", "writes into `grad`"),
    ],
    "train_step": [
        ("    optimizer.step(model, grads)\n", "", "the parameters after the step are not"),
        ("optimizer.step(model, grads)", "Adam(optimizer.lr).step(model, grads)", "step 2"),
        ("    return loss\n", "", "should be a number, not None"),
    ],
    "sum_to": [
        ("grad = grad.sum(tuple(range(grad.ndim - len(shape))))", "pass", "Is a sum or a mean missing?"),
        ("if size == 1), keepdims=True)", "if size == 1))", "should have (4, 1)"),
        ("grad = grad.sum(tuple", "grad = grad.mean(tuple", "4 times too small"),
    ],
    "record": [
        ("sum_to(dy * a, b.shape)", "dy * a", "Is a sum or a mean missing?"),
        ("sum_to(dy * b, a.shape)", "sum_to(dy * a, a.shape)", "`da` is wrong"),
        ("sum_to(dy * b, a.shape)", "sum_to(np.multiply(dy, b, out=dy), a.shape)", "writes into `dy`"),
        ("self.record(y, (self, module),", "self.record(y, (self,),", "wrong inputs"),
    ],
    "play_back": [
        ("add(grads[source], share) if source in grads else share", "share", "used twice"),
        ("add(grads[source], share) if", "grads[source].__iadd__(share) if", "writes into `dy`"),
        ("add(grads[source], share) if", "grads[source] + share if", "layer(layer(a))"),
        ("reversed(y.tape)", "y.tape", "no gradient for `a`"),
        ("reversed(y.tape)", "(y.tape.pop() for _ in list(y.tape))", "changes the tape"),
        ("if output in grads:", "if True:", "KeyError"),
    ],
    "taped": [
        ("return end.data, (start, end)", "return end, (start, end)", "`y` should be an array, not a Tensor"),
        ("return found[start],", "return found[end],", "`dx` is wrong"),
        (" if child in found}", "}", "`unused`"),
    ],
    "windows": [
        ("+= dy[..., i, j]", "= dy[..., i, j]", "It may be several"),
        ("+= dy[..., i, j]", "+= dy[..., j, i]", "`dx` is wrong"),
        ("[:, :, ::stride, ::stride]", "", "should have (2, 3, 2, 3, 2, 2)"),
        ("np.zeros(shape, dy.dtype)", "np.zeros(shape)", "float64 for float32"),
    ],
    "conv": [
        ('"borc,bnrcij->onij"', '"borc,bnrcij->noij"', "Is it transposed?"),
        ('"borc,bnrcij->onij"', '"borc,bnrcij->onji"', "is transposed"),
        ("dy.sum((0, 2, 3))", "dy.sum(0)", "Is a sum or a mean missing?"),
        ("trace.shape, self.stride)", "trace.shape, 1)", "stride=2"),
    ],
    "max_pool": [
        ("flat.max(-1), (x.shape", "flat.mean(-1), (x.shape", "`y` is wrong"),
        ("flat.argmax(-1)", "flat.argmin(-1)", "Which pixel"),
        ("flat.argmax(-1)", "flat.shape[-1] - 1 - flat[..., ::-1].argmax(-1)", "only the first"),
    ],
    "small_cnn": [
        ("dy.reshape(trace)", "dy", "should have (2, 3, 4, 5)"),
        ("Conv2d(1, 16, 3), ReLU(), MaxPool2d(2), Flatten(), Linear(16 * 3 * 3", "Flatten(), Linear(64", "no Conv2d"),
        ("MaxPool2d(2), Flatten(), Linear(16 * 3 * 3", "Flatten(), Linear(16 * 6 * 6", "5,930 numbers"),
        ("Linear(16 * 3 * 3", "Linear(16 * 2 * 2", "layer 4, a Linear, gets the shape (5, 144)"),
        ("16, 3), ReLU(), MaxPool2d(2), Flatten(), Linear(16 * 3 * 3", "1, 8), Flatten(), Linear(1", "accuracy"),
    ],
    "softmax": [
        ("x - x.max(-1, keepdims=True)", "x", "nan or inf"),
        ("x - x.max(-1, keepdims=True)", "x - x.max()", "nan or inf"),
        ("powers.sum(-1, keepdims=True)", "powers.sum(-1)", "add up to 1"),
        ("(dy * y).sum(-1, keepdims=True)", "dy * y", "not only its own"),
    ],
    "attend": [
        ("dscores.mT @ q", "dscores @ q", "`dk` is wrong"),
        ("weights.mT @ dy", "weights @ dy", "`dv` is wrong"),
        ("weights) / q.shape[-1] ** 0.5", "weights)", "1.73 times too large"),
        ("scores, -np.inf)", "scores, 0)", "before the softmax"),
        ("q @ k.mT / q.shape[-1] ** 0.5", "q @ k.mT / np.sqrt(q.shape[-1])", "`np.sqrt` of a plain number"),
        ("q @ k.mT", "q @ k.T", "(2, 3, 5, 4)"),
    ],
    "self_attention": [
        ("dx += share", "dx = share", "used three times"),
        ("np.zeros_like(dy), {}", "dy, {}", "writes into `dy`"),
        ("self.join(mixed)", "mixed.reshape(x.shape)", "heads joined"),
    ],
    "layer_norm": [
        ("x.var(-1, keepdims=True)", "x.var(-1, ddof=1, keepdims=True)", "not C − 1"),
        (" - normal * (dnormal * normal).mean(-1, keepdims=True)", "", "depend on x too"),
        ("(dy * normal).sum(leading)", "(dy * normal).sum(0)", "Is a sum or a mean missing?"),
    ],
    "embedding": [
        ("np.add.at(dtokens, trace, dy)", "dtokens[trace] += dy", "read several times"),
        ("dpositions[: dy.shape[1]] = dy.sum(0)", "dpositions = dy", "Is a sum or a mean missing?"),
        ("dpositions[: dy.shape[1]] = dy.sum(0)", "dpositions = dy.sum(0)", "shorter than `longest`"),
        ("return None, {", "return dy, {", "should be None"),
    ],
    "block": [
        ("return x + self.mlp(", "return self.mlp(", "Each half adds"),
        ("x + self.mlp(self.mlp_norm(x))", "x.data + self.mlp(self.mlp_norm(x.data))", "should return a Tensor"),
        ("x + self.mlp(self.mlp_norm(x))", "Tensor(x.data, x.tape) + self.mlp(self.mlp_norm(x))", "go past it"),
    ],
}

# Right answers that are written in another way: the exercise, and new bodies of its functions.
ALSO_RIGHT = {
    "relu": {
        "ReLU.traced_forward": "y = x.copy()\ny[y < 0] = 0\nreturn y, [y]",
        "ReLU.backprop": "return np.where(trace[0] > 0, dy, 0), {}",
    },
    "cross_entropy": {
        "cross_entropy": """
rows, z = np.arange(len(labels)), logits - logits.max(1)[:, None]
p = np.exp(z) / np.exp(z).sum(1)[:, None]
p[rows, labels] -= 1
return np.mean(np.logaddexp.reduce(z, 1) - z[rows, labels]), p / len(p)"""
    },
    "adam": {
        "Adam.move": """
s = self.state.setdefault(parameter, {"t": 0, "m": np.zeros_like(grad), "v": np.zeros_like(grad)})
s["t"] += 1
s["m"] += (1 - self.betas[0]) * (grad - s["m"])
s["v"] += (1 - self.betas[1]) * (grad * grad - s["v"])
m, v = s["m"] / (1 - self.betas[0] ** s["t"]), s["v"] / (1 - self.betas[1] ** s["t"])
parameter.data = parameter.data - lr * m / (v**0.5 + self.eps)"""
    },
    "sum_to": {
        "sum_to": """
while grad.ndim > len(shape):
    grad = grad.sum(0)
for axis, size in enumerate(shape):
    if size == 1:
        grad = grad.sum(axis, keepdims=True)
return grad"""
    },
    "record": {
        "Tensor.__mul__": """
def backward(grad):
    return [sum_to(grad * other.data, self.data.shape), sum_to(grad * self.data, other.data.shape)]
return self.record(self.data * other.data, [self, other], backward)""",
        "Tensor.through": """
from functools import partial
y, trace = module.traced_forward(self.data)
return self.record(y, (self, module), partial(module.backprop, trace))""",
    },
    "max_pool": {
        "MaxPool2d.traced_forward": "return windows(x, self.size, self.size).max((4, 5)), x",
        "MaxPool2d.backprop": """
dx, s = np.zeros_like(trace), self.size
for b, n, r, c in np.ndindex(dy.shape):
    i, j = divmod(trace[b, n, r * s : r * s + s, c * s : c * s + s].argmax(), s)
    dx[b, n, r * s + i, c * s + j] = dy[b, n, r, c]
return dx, {}""",
    },
}
