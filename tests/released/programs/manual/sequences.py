# docs/sequences.md:11
import numpy as np
import minigrad as mg
from minigrad import nn

ids = np.array([[5, 2, 9, 4], [7, 3, 0, 0]])  # the second row is padded
lengths = np.array([4, 2])
x = nn.Embedding(10, 16, padding_idx=0)(ids)  # (2, 4, 16)

# docs/sequences.md:39
classifier = nn.Sequential(nn.LSTM(16, 32), nn.LastStep(), nn.Linear(32, 3))
assert classifier(x).shape == (2, 3)

lstm = nn.LSTM(16, 32, num_layers=2, bidirectional=True)
(outputs, (h, c)), trace = lstm.traced_forward((x, None, lengths))
summary = nn.LastStep(bidirectional=True)((outputs, lengths))  # (2, 64)

# dy mirrors the output, and dx the input. None stands for no gradient.
(dx, _, _), grads = lstm.backprop(trace, (np.ones_like(outputs), None))

# docs/sequences.md:53
class Reader(nn.Taped):
    def __init__(self):
        self.words, self.gru = nn.Embedding(10, 16), nn.GRU(16, 32)
        self.last, self.head = nn.LastStep(), nn.Linear(32, 3)

    def call(self, batch):
        ids, lengths = batch
        outputs, _ = self.gru((self.words(ids), None, lengths))
        return self.head(self.last((outputs, lengths)))


learner = mg.Learner(Reader(), mg.losses.CrossEntropy(), mg.optim.Adam(lr=1e-2))
learner.step((ids, lengths), np.array([2, 0]))

# docs/sequences.md:90
mask = nn.Mask(key_padding_mask=ids == 0)
y = nn.MultiheadAttention(16, 4)((x, mask))

memory = np.ones((2, 7, 24), np.float32)
y = nn.MultiheadAttention(16, 4, kdim=24, vdim=24)((x, memory, memory))

# docs/sequences.md:109
encoder = nn.Sequential(*[nn.TransformerEncoderLayer(16, 4, 64) for _ in range(2)])
decoder = nn.Sequential(*[nn.TransformerDecoderLayer(16, 4, 64, causal=True) for _ in range(2)])

memory, _ = encoder((x, mask))
y, *_ = decoder((x[:, :3], memory, None, mask))

# docs/sequences.md:132
gpt = nn.Sequential(
    nn.Embedding(10, 16),
    nn.LearnedPositions(32, 16),
    *[nn.TransformerEncoderLayer(16, 4, 64, 0.0, "gelu", norm_first=True, causal=True) for _ in range(2)],
    nn.LayerNorm(16),
    nn.Linear(16, 10),
)

text = np.array([[5, 2, 9]])
scores, cache = nn.KVCache().extend(gpt, text)
for _ in range(5):
    token = mg.to_numpy(scores)[:, -1:].argmax(-1)  # (B, 1)
    text = np.hstack([text, token])
    scores, cache = cache.extend(gpt, token)

assert cache.length == 8
assert np.allclose(scores[:, -1], gpt(text)[:, -1], atol=1e-5)
