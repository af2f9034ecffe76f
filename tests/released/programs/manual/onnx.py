# docs/onnx.md:25
import numpy as np

import minigrad as mg
import minigrad.onnx
from minigrad import losses, nn, optim

images = np.random.default_rng(0).standard_normal((8, 1, 8, 8), np.float32)
network = nn.Sequential(
    conv=nn.Conv2d(1, 4, 3), norm=nn.BatchNorm2d(4), act=nn.ReLU(), flat=nn.Flatten(), head=nn.Linear(144, 10)
)
minigrad.onnx.export(network, images, "model.onnx")

minigrad.onnx.convert("model.onnx", "imported")

# docs/onnx.md:87
model = minigrad.onnx.load("model.onnx")
model.conv = nn.LR(model.conv, 0.1)
model.norm = nn.Frozen(model.norm)
model.head = nn.Linear(144, 2)

learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(1e-3))
learner.step(images, np.arange(8) % 2)

# docs/onnx.md:124
import onnx.parser


@minigrad.onnx.register("Gain", domain="com.example")
def gain(node):
    layer = node.layer(node.call("nn.Diag", node.shape(1)[0]), weight=1)
    return node.call("np.add", node.call(layer, node.input(0)), node.attribute("offset", 0.0))


custom = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
    g (float[N, 2] x) => (float[N, 2] y) <float[2] gain_weight = {3, 5}> {
        y = com.example.Gain<offset = 1.0>(x, gain_weight)
    }
""")
assert minigrad.onnx.load(custom)(np.ones((1, 2), np.float32)).tolist() == [[4, 6]]
