"""Lessons' "cuda" tensors, where torch has no GPU."""

import pytest

from kaio_nb.emulate import torch as emulated
from kaio_nb.emulate.patches import Patches


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        pytest.skip("torch has a GPU")
    with Patches() as patches:
        emulated.take_over(patches)
        yield torch
    assert not torch.cuda.is_available() and not torch.ones(1).is_cuda


def test_each_way_to_the_gpu_gives_a_cpu_tensor_of_its_own(torch, capsys):
    x, gpu = torch.ones(2), torch.device("cuda", 0)
    moved = [x.cuda(), x.to("cuda:0"), x.to(device=gpu), x.to(0), x.cpu(), x.pin_memory()]
    with gpu:
        moved += [torch.ones(2), torch.ones(2, device="cuda"), torch.ones_like(x, device=gpu)]
    for y in moved:
        assert y.device.type == "cpu" and y.is_cuda and y.add_(1).tolist() == [2, 2]
    assert x.tolist() == [1, 1] and x.to(torch.float32) is x and x.to("meta").is_meta
    derived = x.cuda() + 1
    assert derived.cuda() is derived and derived.cpu() is not derived
    assert capsys.readouterr().err.count("are CPU tensors") == 1


def test_a_model_trains_and_a_backward_function_may_name_the_gpu(torch):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, grad: grad * torch.tensor(2, device="cuda"))

    model = torch.nn.Linear(1, 1).to("cuda").cuda()
    Doubled.apply(model(torch.ones(1, device="cuda"))).backward()
    assert model.bias.grad.tolist() == [2]


def test_the_device_answers_queries_and_times_work(torch):
    cuda = torch.cuda
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    with cuda.device("cuda"), cuda.stream(cuda.Stream()):
        start.record()
        end.record()
    cuda.synchronize()
    assert start.elapsed_time(end) >= 0
    assert cuda.is_available() and cuda.get_device_capability() == (8, 0)


def test_a_function_compiles_as_one_graph(torch):
    @torch.compile(fullgraph=True, backend="eager")
    def step(x):
        return torch.where(x.sum() > 0, x * 2, torch.ones(2, device="cuda"))

    assert step(torch.ones(2, device="cuda")).tolist() == [2, 2]
