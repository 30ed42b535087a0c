"""PyTorch Geometric's networks, and a separator of voices."""

from functools import partial

import torch

from .step import ModelStep, mean_square, training

_NODES, _EDGES = 169_343, 1_166_243  # as many as ogbn-arxiv has


def _graph_network(name: str, **options: str) -> ModelStep:
    import torch_geometric

    model = getattr(torch_geometric.nn, name)(128, 256, num_layers=3, out_channels=40, **options)
    features, senders = torch.randn(_NODES, 128), torch.randint(_NODES, (_EDGES,))
    receivers = (_NODES * torch.rand(_EDGES).pow(3)).long()  # a few nodes get many edges
    edges = torch.stack([senders, receivers])
    return training(model, lambda: mean_square(model(features, edges)), autocast=False)


def _conv_tasnet() -> ModelStep:
    import torchaudio

    model, waves = torchaudio.models.ConvTasNet(), torch.randn(8, 1, 32000)
    return training(model, lambda: mean_square(model(waves)))


MODELS = {
    "pyg_gcn": partial(_graph_network, "GCN"),
    "pyg_graphsage": partial(_graph_network, "GraphSAGE", aggr="max"),
    "conv_tasnet": partial(_conv_tasnet),
}
