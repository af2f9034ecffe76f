"""Four kinds of network in PyTorch, each with the shapes of two inputs: one to export with, and one to test with."""

import torch
from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet(nn.Module):
    shapes = (2, 3, 32, 32), (3, 3, 40, 28)

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8)
        self.layer1 = nn.Sequential(Block(8, 8, 1), Block(8, 8, 1))
        self.layer2 = nn.Sequential(Block(8, 16, 2), Block(16, 16, 1))
        self.fc = nn.Linear(16, 5)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(F.adaptive_avg_pool2d(self.layer2(self.layer1(x)), 1).flatten(1))


class UNet(nn.Module):
    """Up once by a transposed convolution, and once by interpolation to the size of the skip connection."""

    shapes = (2, 2, 16, 16), (3, 2, 20, 12)

    def __init__(self):
        super().__init__()
        self.down1, self.down2, self.middle = self.stage(2, 4), self.stage(4, 8), self.stage(8, 16)
        self.up2, self.join2 = nn.ConvTranspose2d(16, 8, 2, 2), self.stage(16, 8)
        self.join1, self.head = self.stage(12, 4), nn.Conv2d(4, 3, 1)

    def stage(self, inputs, outputs):
        first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
        return nn.Sequential(first, nn.LeakyReLU(0.1), second, nn.SiLU())

    def forward(self, x):
        fine = self.down1(x)
        coarse = self.down2(F.max_pool2d(fine, 2))
        x = self.join2(torch.cat([self.up2(self.middle(F.max_pool2d(coarse, 2))), coarse], 1))
        x = F.interpolate(x, fine.shape[2:], mode="bilinear")
        return self.head(self.join1(torch.cat([x, fine], 1)))


class LSTM(nn.Module):
    shapes = (2, 5, 6), (3, 7, 6)

    def __init__(self):
        super().__init__()
        self.lstm, self.fc = nn.LSTM(6, 8, num_layers=2, batch_first=True, bidirectional=True), nn.Linear(16, 4)

    def forward(self, x):
        steps, (hidden, _) = self.lstm(x)
        return self.fc(steps.mean(1) + torch.cat([hidden[-2], hidden[-1]], 1))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.norm2, self.mlp = nn.LayerNorm(16), nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(batch, length, 3, 4, 4).permute(2, 0, 3, 1, 4)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(context.transpose(1, 2).reshape(batch, length, 16))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    shapes = (2, 5, 16), (3, 7, 16)

    def __init__(self):
        super().__init__()
        self.positions, self.layers, self.head = nn.Embedding(9, 16), nn.Sequential(Layer(), Layer()), nn.Linear(16, 5)

    def forward(self, x):
        return self.head(self.layers(x + self.positions(torch.arange(x.shape[1]))))


class Encoder(nn.Module):
    """PyTorch's own layers, whose older exporter fixes the length."""

    shapes = (2, 5, 16), (3, 5, 16)

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 4, 32, dropout=0.0, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        return self.encoder(x)
