"""Layers that read a sequence step by step and carry a state along. Each step's mathematics is in `ops.recurrent`."""

from typing import Any, ClassVar, NamedTuple, TypeAlias

from minigrad import init, random
from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import check_batch_first, one_of, real_number, whole_number
from minigrad.core.checks import as_lengths, as_sequence, repack, shape_error, tuple_size, unpack
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.past import is_caching
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads, map_leaves
from minigrad.errors import ConfigError, InputTypeError
from minigrad.nn.parts import as_gradient
from minigrad.ops import recurrent as ops
from minigrad.ops.random import dropout

State: TypeAlias = tuple[Array, ...]  # (h,) or (h, c), each (B, H)
Weights: TypeAlias = tuple[Any, Any, Any, Any]  # the arrays of _KINDS; the biases may be None

_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class SweepTrace(NamedTuple):
    """One layer in one direction, with its steps in the order in which it read them."""

    x: Array  # (B, T, I)
    start: State
    outputs: Array  # (B, T, H)
    inner: tuple[Array, ...]  # the gates, and an LSTM's cells


class RecurrentTrace(NamedTuple):
    sweeps: list[SweepTrace]  # layer 0, its reverse if there is one, layer 1, ...
    lengths: Array | None
    dropout_keys: dict[int, int]  # by the layer whose input was dropped
    tuple_size: int
    state_given: bool
    unbatched: bool = False


class Recurrent(Module):
    """Stacks layers and directions. A subclass supplies one sweep along the sequence, and its gradient."""

    _gates: ClassVar[int]
    _state_parts: ClassVar[int] = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        check_batch_first(self, batch_first)
        self.input_size = whole_number(self, "input_size", input_size)
        self.hidden_size = whole_number(self, "hidden_size", hidden_size)
        self.num_layers = whole_number(self, "num_layers", num_layers)
        self.dropout = real_number(self, "dropout", dropout, 0, 1)
        self.bias, self.bidirectional = bool(bias), bool(bidirectional)
        self._directions = 1 + self.bidirectional
        rows, start = self._gates * hidden_size, init.fan_in_uniform(hidden_size)
        for sweep in range(self.num_layers * self._directions):
            width = input_size if sweep < self._directions else self._directions * hidden_size
            shapes = [(rows, width), (rows, hidden_size), (rows,), (rows,)]
            for name, shape in zip(self._names(sweep), shapes, strict=True):
                setattr(self, name, Parameter(init=start, shape=shape) if bias or len(shape) == 2 else None)

    def forward(self, x: Any) -> Any:
        return self._run(x, 0.0)[0]

    def traced_forward(self, x: Any) -> tuple[Any, RecurrentTrace]:
        return self._run(x, self.dropout if self.training else 0.0)

    def backprop(self, trace: RecurrentTrace, dy: Any) -> tuple[Any, Grads]:
        return self._backward(trace, dy, need_dx=True)

    def backprop_params(self, trace: RecurrentTrace, dy: Any) -> Grads:
        return self._backward(trace, dy, need_dx=False)[1]

    def _sweep(self, x: Array, start: State, weights: Weights, lengths: Array | None) -> tuple[Array, State, State]:
        """The outputs, the last state, and what else the gradient needs."""
        raise NotImplementedError

    def _sweep_backward(
        self, trace: SweepTrace, doutputs: Array, dend: State, weights: Weights, lengths: Array | None, need_dx: bool
    ) -> tuple[Any, State, Weights]:
        """The gradients of x, of the first state and of the weights."""
        raise NotImplementedError

    def _run(self, given: Any, dropout_p: float) -> tuple[Any, RecurrentTrace]:
        x, state, lengths = unpack(self, given, (1, 2, 3), "x or (x, state or None[, lengths])")
        if is_caching() and not tuple_size(given):
            raise layer_error(
                ConfigError, self, "would forget the tokens that a KVCache holds. Call it with (x, state)."
            )
        x = as_features(x, self._weights(0)[0])
        if x.ndim == 2:
            return self._run_unbatched(x, state, lengths, tuple_size(given), dropout_p)
        x = as_sequence(self, x, self.input_size)
        starts, lengths = self._split_state(state, x), as_lengths(self, lengths, x, least=0)
        if lengths is not None:  # padding may hold anything, and 0 · NaN would spoil the gradient of the weights
            x = xp(x).where((xp(x).arange(x.shape[1]) < lengths[:, None])[..., None], x, 0)
        trace, ends = RecurrentTrace([], lengths, {}, tuple_size(given), state is not None), []
        for layer in range(self.num_layers):
            if layer and dropout_p:
                trace.dropout_keys[layer] = random.next_key()
                x = dropout(x, dropout_p, trace.dropout_keys[layer])
            halves = []
            for reverse in range(self._directions):
                sweep = layer * self._directions + reverse
                read = ops.reverse_steps(x, lengths) if reverse else x
                outputs, end, inner = self._sweep(read, starts[sweep], self._weights(sweep), lengths)
                halves.append(ops.reverse_steps(outputs, lengths) if reverse else outputs)
                trace.sweeps.append(SweepTrace(read, starts[sweep], outputs, inner))
                ends.append(end)
            x = xp(x).concatenate(halves, 2) if self.bidirectional else halves[0]
        return (x, _join_states(ends)) if trace.tuple_size else x, trace

    def _run_unbatched(self, x: Array, state: Any, lengths: Any, size: int, dropout_p: float) -> Any:
        """One sequence (T, input_size) runs as a batch of one. Its state has no batch axis either."""
        if lengths is not None:
            raise shape_error(self, "a batch (B, T, input_size) to go with lengths", x.shape)
        y, trace = self._run(repack(size, *self._with_batch_axis(x, state)), dropout_p)
        return _without_batch_axis(y), trace._replace(unbatched=True)

    def _with_batch_axis(self, x: Any, state: Any) -> tuple[Any, Any]:
        def batched(part: Any) -> Any:
            if part is not None and (part := as_features(part)).ndim != 2:
                raise shape_error(self, "a state (layers · directions, hidden) for one sequence", part.shape)
            return None if part is None else part[:, None]

        state = tuple(map(batched, state)) if isinstance(state, tuple) else batched(state)
        return None if x is None else as_features(x)[None], state

    def _backward(self, trace: RecurrentTrace, dy: Any, need_dx: bool) -> tuple[Any, Grads]:
        dy, dstate = unpack(self, dy, (1, 2), "the gradient of its outputs, or of (outputs, state)")
        if trace.unbatched:
            dgiven, found = self._backward(trace._replace(unbatched=False), self._with_batch_axis(dy, dstate), need_dx)
            return _without_batch_axis(dgiven), found
        x, lengths, size = trace.sweeps[0].x, trace.lengths, self.hidden_size
        shape = (*x.shape[:2], self._directions * size)
        dy = xp(x).zeros(shape, x.dtype) if dy is None else as_gradient(self, dy, x, shape)
        dstates = self._split_state(dstate, x)
        grads: Grads = {}
        for layer in reversed(range(self.num_layers)):
            dx: Any = None
            for reverse in range(self._directions):
                sweep, half = layer * self._directions + reverse, dy[..., reverse * size : (reverse + 1) * size]
                doutputs, wanted = ops.reverse_steps(half, lengths) if reverse else half, need_dx or layer > 0
                dread, dstates[sweep], dweights = self._sweep_backward(
                    trace.sweeps[sweep], doutputs, dstates[sweep], self._weights(sweep), lengths, wanted
                )
                grads.update(zip(self._names(sweep), dweights if self.bias else dweights[:2], strict=False))
                dx = dx + ops.reverse_steps(dread, lengths) if reverse and wanted else dread
            dy = dropout(dx, self.dropout, trace.dropout_keys[layer]) if layer in trace.dropout_keys else dx
        return repack(trace.tuple_size, dy, _join_states(dstates) if trace.state_given else None), grads

    def _names(self, sweep: int) -> list[str]:
        layer, reverse = divmod(sweep, self._directions)
        return [f"{kind}_l{layer}{'_reverse' * reverse}" for kind in _KINDS]

    def _weights(self, sweep: int) -> Any:
        return tuple(data_of(getattr(self, name)) for name in self._names(sweep))

    def _split_state(self, state: Any, x: Array) -> list[State]:
        """A state as the user holds it, or its gradient, cut into one for each sweep. None stands for zeros."""
        parts = (None,) * self._state_parts if state is None else state if isinstance(state, tuple) else (state,)
        shape = (self.num_layers * self._directions, len(x), self.hidden_size)
        if len(parts) != self._state_parts:
            form = "the tuple (h, c)" if self._state_parts == 2 else "one array"
            raise layer_error(
                InputTypeError, self, f"needs its state as {form}. Lengths come third: (x, None, lengths)."
            )
        arrays = [xp(x).zeros(shape, x.dtype) if part is None else as_features(part, x) for part in parts]
        for array in arrays:
            if array.shape != shape:
                fix = "Lengths come third: (x, None, lengths)." if array.ndim == 1 else ""
                raise shape_error(self, f"a state (layers · directions, batch, hidden) = {shape}", array.shape, fix)
        return [tuple(array[sweep] for array in arrays) for sweep in range(shape[0])]


def _without_batch_axis(given: Any) -> Any:
    """x or (x, state, ...), or their gradients, of a batch of one."""
    x, *rest = given if isinstance(given, tuple) else (given,)
    states = map_leaves(lambda part: None if part is None else part[:, 0], rest)
    return repack(tuple_size(given), None if x is None else x[0], *states)


def _join_states(states: list[State]) -> Any:
    """h or (h, c), each (layers · directions, B, H)."""
    parts = tuple(xp(part[0]).stack(part) for part in zip(*states, strict=True))
    return parts if len(parts) > 1 else parts[0]


class RNN(Recurrent):
    """Elman's recurrent layer, with "tanh" or "relu" as f. It is called as `LSTM` is, but its state is h alone.

    h = f(W_ih · x + b_ih + W_hh · h + b_hh)
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity = one_of(self, "nonlinearity", nonlinearity, list(ops.NONLINEARITIES))
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)

    def _sweep(self, x: Array, start: State, weights: Weights, lengths: Array | None) -> tuple[Array, State, State]:
        outputs, h = ops.rnn(x, start[0], *weights, lengths, self.nonlinearity)
        return outputs, (h,), ()

    def _sweep_backward(
        self, trace: SweepTrace, doutputs: Array, dend: State, weights: Weights, lengths: Array | None, need_dx: bool
    ) -> tuple[Any, State, Weights]:
        x, (h0,), outputs, _ = trace
        dx, dh0, dweight_ih, dweight_hh, dbias = ops.rnn_backward(
            doutputs, dend[0], x, h0, outputs, *weights[:2], lengths, self.nonlinearity, need_dx
        )
        return dx, (dh0,), (dweight_ih, dweight_hh, dbias, dbias.copy())


class LSTM(Recurrent):
    """Long short-term memory: gates decide what a cell c takes in (i), keeps (f) and shows (o).

        i, f, g, o = σ, σ, tanh, σ of (W_ih · x + b_ih + W_hh · h + b_hh)
        c = f · c + i · g
        h = o · tanh(c)

    x (B, T, input_size) gives every step's h, (B, T, directions · hidden_size). The tuple (x, state or None[, lengths])
    gives (outputs, state), where the state is (h, c), each (num_layers · directions, B, hidden_size). Past its length
    a row outputs zeros and keeps its state; the reverse direction starts at its last real step. `dropout` acts
    between stacked layers. One sequence may come without the axis B, which its state then lacks too.
    """

    _gates = 4
    _state_parts = 2

    def _sweep(self, x: Array, start: State, weights: Weights, lengths: Array | None) -> tuple[Array, State, State]:
        outputs, h, c, gates, cells = ops.lstm(x, start[0], start[1], *weights, lengths)
        return outputs, (h, c), (gates, cells)

    def _sweep_backward(
        self, trace: SweepTrace, doutputs: Array, dend: State, weights: Weights, lengths: Array | None, need_dx: bool
    ) -> tuple[Any, State, Weights]:
        (x, (h0, c0), outputs, (gates, cells)), (dh, dc) = trace, dend
        dx, dh0, dc0, dweight_ih, dweight_hh, dbias = ops.lstm_backward(
            doutputs, dh, dc, x, h0, c0, outputs, gates, cells, *weights[:2], lengths, need_dx
        )
        return dx, (dh0, dc0), (dweight_ih, dweight_hh, dbias, dbias.copy())


class GRU(Recurrent):
    """The gated recurrent unit. It is called as `LSTM` is, but its state is h alone.

    r, z = σ(W_i · x + b_i + W_h · h + b_h)
    n = tanh(W_in · x + b_in + r · (W_hn · h + b_hn))
    h = (1 − z) · n + z · h
    """

    _gates = 3

    def _sweep(self, x: Array, start: State, weights: Weights, lengths: Array | None) -> tuple[Array, State, State]:
        outputs, h, gates = ops.gru(x, start[0], *weights, lengths)
        return outputs, (h,), (gates,)

    def _sweep_backward(
        self, trace: SweepTrace, doutputs: Array, dend: State, weights: Weights, lengths: Array | None, need_dx: bool
    ) -> tuple[Any, State, Weights]:
        x, (h0,), outputs, (gates,) = trace
        dx, dh0, dweight_ih, dweight_hh, dbias_ih, dbias_hh = ops.gru_backward(
            doutputs, dend[0], x, h0, outputs, gates, *weights[:2], lengths, need_dx
        )
        return dx, (dh0,), (dweight_ih, dweight_hh, dbias_ih, dbias_hh)
