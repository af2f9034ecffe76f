from minigrad import nn


def build(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, outputs))
