"""Sound results that a naive comparison would call wrong."""

import math

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from comparison_cases.faults import training_step
from comparison_cases.tools import DTYPES, Spoiling, accepts, aten, passes


def operators_in(work):
    return passes(work)["operators"].split()


def case_a_training_step_passes_in_every_dtype():
    for dtype in (*DTYPES, torch.float64):
        metrics = passes(lambda dtype=dtype: training_step(dtype))
        assert metrics["error"] <= metrics["limit"]
        assert "convolution_backward" in metrics["operators"]


def case_random_outputs_are_counted_as_not_compared():
    metrics = passes(lambda: torch.rand(5).softmax(0).multinomial(2))
    assert metrics["not_compared"] == "random: multinomial ×1, rand ×1"


def case_the_random_numbers_of_the_work_stay_the_same():
    def draw():
        torch.manual_seed(1)
        torch.native_dropout(torch.randn(50), 0.5, True)
        drawn.append(torch.rand(1).item())

    drawn = []
    draw()
    passes(draw)
    assert drawn[0] == drawn[1]


def case_uninitialised_memory_is_no_fault():
    ones = torch.ones(4, 4)
    with Spoiling("empty", change=lambda output: output.fill_(math.nan)):
        assert "addmm" in operators_in(lambda: torch.addmm(torch.empty(4, 4), ones, ones, beta=0))


def case_any_winner_of_a_tie_is_right():
    tied = torch.tensor([[1.0, 5.0, 5.0, 5.0]])
    assert accepts(aten.argmax.default, [tied, 1], torch.tensor([3]))
    assert accepts(aten.topk.default, [tied, 2], (torch.tensor([[5.0, 5.0]]), torch.tensor([[3, 1]])))
    assert not accepts(aten.topk.default, [tied, 2], (torch.tensor([[5.0, 5.0]]), torch.tensor([[3, 3]])))


def case_a_stable_sort_must_keep_the_order_of_ties():
    tied = torch.tensor([5.0, 5.0])
    assert not accepts(aten.sort.stable, [tied], (tied, torch.tensor([1, 0])), stable=True)


def case_either_of_two_writes_to_one_element_may_win():
    arguments = [torch.zeros(3), [torch.tensor([1, 1, 2])], torch.tensor([7.0, 8.0, 9.0])]
    assert accepts(aten.index_put.default, arguments, torch.tensor([0.0, 7.0, 9.0]))
    assert not accepts(aten.index_put.default, arguments, torch.tensor([0.0, 7.0, 0.0]))


def case_an_eigenvector_may_have_either_sign():
    matrix = torch.randn(5, 5)
    matrix = matrix + matrix.T
    with Spoiling("_linalg_eigh", change=lambda vectors: vectors[:, 2].neg_(), output=1):
        assert "_linalg_eigh" in operators_in(lambda: torch.linalg.eigh(matrix))


def case_masks_of_minus_infinity_pass_even_where_they_hide_a_whole_row():
    mask = torch.full((6, 6), -math.inf).triu()

    def work():
        query = torch.randn(1, 2, 6, 8, requires_grad=True)
        (query[..., :6] + mask).softmax(-1)
        functional.scaled_dot_product_attention(query, query, query, mask)[:, :, 1:].sum().backward()

    assert "_scaled_dot_product_flash_attention_for_cpu_backward" in operators_in(work)


def case_gradients_that_cancel_to_nearly_zero_pass():
    for dtype in DTYPES:
        layer = nn.BatchNorm2d(4).to(dtype)
        images = (torch.randn(8, 4, 5, 5) + 3).to(dtype).requires_grad_()
        assert "native_batch_norm_backward" in operators_in(lambda: layer(images).sum().backward())  # noqa: B023


def case_an_ill_conditioned_system_passes():
    steps = torch.arange(1.0, 6.0)
    hilbert = 1 / (steps + steps.unsqueeze(1))
    assert "_linalg_solve_ex" in operators_in(lambda: torch.linalg.solve(hilbert, steps))


def case_a_sum_that_is_rounded_after_each_term_passes():
    index = torch.zeros(1000, dtype=torch.int64)
    arguments = [torch.zeros(1, dtype=torch.bfloat16), 0, index, torch.ones(1000, dtype=torch.bfloat16)]
    assert accepts(aten.index_add.default, arguments, torch.tensor([256.0], dtype=torch.bfloat16))


def case_an_overflow_of_the_dtype_passes():
    large = torch.tensor([300.0, -300.0, 1.0]).half()
    assert "mul" in operators_in(lambda: large * large.abs())


def case_a_comparison_with_a_number_that_the_dtype_cannot_hold_passes():
    assert "eq" in operators_in(lambda: torch.full((3,), 0.1).half() == 0.1)


def case_recurrent_layers_pass_under_activation_checkpointing():
    layer = nn.LSTM(6, 5, num_layers=2, bidirectional=True, batch_first=True)
    source = torch.randn(3, 7, 6, requires_grad=True)
    metrics = passes(lambda: checkpoint(layer, source, use_reentrant=False)[0].square().sum().backward())
    assert metrics["calls_not_compared"] == 0


def case_conjugate_and_sparse_tensors_pass():
    matrix = torch.randn(4, 4, dtype=torch.complex64)
    sparse = torch.randn(4, 4).relu().to_sparse()
    metrics = passes(lambda: [matrix.mH @ matrix, sparse @ matrix.real, sparse + sparse])
    assert metrics["calls_not_compared"] == 0


def case_a_kernel_that_uses_conjugate_views_inside_gives_what_it_gives_alone():
    matrix = torch.randn(2, 5, 5, dtype=torch.complex64)
    results = []
    passes(lambda: results.append(torch.linalg.pinv(matrix)))
    assert torch.equal(results[0], torch.linalg.pinv(matrix))


def case_a_number_that_changes_at_every_step_is_not_compared_for_ever():
    source = torch.ones(3)
    metrics = passes(lambda: [source * (1 + step / 100) for step in range(100)])
    assert metrics["calls_compared"] < 10


def case_distances_between_close_points_pass_and_wrong_ones_do_not():
    points = torch.randn(40, 8) + 30
    assert "_euclidean_dist" in operators_in(lambda: torch.cdist(points, points))
    assert not accepts(aten._euclidean_dist.default, [points, points], torch.cdist(points, points) * 1.05)


def case_a_norm_whose_squares_leave_the_range_passes():
    for size in (1e-25, 1e20):
        assert "linalg_vector_norm" in operators_in(torch.full((2,), size).norm)
    assert not accepts(aten.linalg_vector_norm.default, [torch.full((2,), 1e18)], torch.tensor(math.inf))
    assert not accepts(aten.linalg_vector_norm.default, [torch.full((2,), 1e-15)], torch.tensor(0.0))


def case_an_integer_is_rounded_before_it_is_compared_with_a_float():
    assert "eq" in operators_in(lambda: torch.tensor([2**24 + 1]) == torch.tensor([2.0**24]))
    assert not accepts(aten.eq.Tensor, [torch.tensor([5]), torch.tensor([4.0])], torch.tensor([True]))


def case_a_gelu_far_below_zero_passes():
    source = torch.linspace(-7, -5, 40).requires_grad_()
    for form in ("none", "tanh"):
        operators = operators_in(lambda form=form: functional.gelu(source, approximate=form).sum().backward())
        assert "gelu_backward" in operators
    assert not accepts(aten.gelu.default, [torch.tensor([-4.0])], torch.zeros(1))


def case_a_student_that_nearly_agrees_with_its_teacher():
    torch.manual_seed(0)
    logits = (10 * torch.randn(256, 400)).requires_grad_()
    teacher = (1.01 * logits.detach()).softmax(-1)
    assert passes(lambda: functional.kl_div(logits.log_softmax(-1), teacher, reduction="batchmean").backward())


def case_a_normalization_of_values_whose_squares_overflow():
    values = torch.randn(2, 4, 8)
    values[0, 0, 0] = 1e30
    assert passes(lambda: (functional.layer_norm(values, [8]), functional.group_norm(values, 2)))
