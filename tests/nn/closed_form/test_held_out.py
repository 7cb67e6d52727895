import pytest
import torch

from everlearn.methods.ncm import Ncm
from everlearn.methods.ridge import Ridge
from everlearn.methods.slda import Slda
from everlearn.nn.closed_form.bursts import find_bursts
from everlearn.nn.closed_form.weighting import Fusion, fit_views


def heads_of(kind, points, labels, widths, **settings):
    heads = kind.build_heads(kind.Config(**settings), widths, seed=0)
    heads.grow(int(labels.max()) + 1)
    heads.add(points, labels)
    return heads


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).double()


@pytest.mark.parametrize(("kind", "settings"), [(Slda, {}), (Ridge, {"features": 3})])
def test_leaving_a_group_out_equals_solving_without_it(kind, settings):
    labels = torch.arange(18) % 3
    points = noise(18, 5) + labels[:, None]
    heads = heads_of(kind, points, labels, {"summary": 5}, **settings)
    groups = torch.full([18], -1)
    groups[[1, 4, 7]], groups[2] = 0, 1
    head, solved = heads.first, heads.first.solve()
    features = head.features(points)

    def moment(rows):
        means = torch.stack([features[rows & (labels == each)].mean(0) for each in range(3)])
        residuals = (features - means[labels])[rows]
        scatter, between = residuals.T @ residuals, means.T @ means
        return means, solved.metric.scatter_share * scatter + solved.metric.means_share * between

    found = list(heads.held_out(points, labels, groups))
    assert [each.rows.tolist() for each in found] == [[2], [1, 4, 7]]
    for each in found:
        kept = ~torch.isin(torch.arange(18), each.rows)
        means, changed = moment(kept)
        inverse = (solved.metric.matrix - moment(labels >= 0)[1] + changed).inverse()
        counts, own = labels[kept].bincount().double(), features[each.rows]
        norms = (means @ inverse * means).sum(1)
        scores = head.score(own @ inverse @ means.T, norms, counts, solved.noise)
        gaps = own[:, None] - means
        torch.testing.assert_close(each.scores[:, 0], scores - scores.mean(1, keepdim=True))
        torch.testing.assert_close(
            each.distances[:, 0], (gaps @ inverse * gaps).sum(2) * counts / (counts + 1)
        )


def test_the_weight_goes_to_the_view_that_tells_the_classes_apart():
    labels = torch.arange(120) % 40
    points = torch.cat([noise(120, 6), noise(120, 7) + 3 * noise(40, 7)[labels]], 1)
    heads = heads_of(Slda, points, labels, {"summary": 6, "edges": 7})
    weights, _ = fit_views(heads, list(heads.held_out(points, labels, torch.arange(120))))
    assert weights[1] > 0.85
    assert float(weights.sum()) == pytest.approx(1)


def test_the_angular_score_is_the_distance_travelled_toward_a_class_from_the_centre():
    centre, means = torch.tensor([5.0, 7]), torch.tensor([[3.0, 4], [-3, 0], [0, -4]])
    heads = heads_of(Slda, centre + means, torch.arange(3), {"summary": 2}, correct_rare=False)
    unit = heads.first.solve().inverse[0, 0].sqrt()  # with one image a class, a sphere
    angular_only = Fusion.of(heads, torch.tensor([[0.0], [1]]))
    logits = angular_only(heads(centre + torch.tensor([[2.0, 1]])))
    assert (logits[0] / unit).tolist() == pytest.approx([(6 + 4) / 5, -2, -1])


def test_of_two_classes_the_angular_score_favours_the_rare_one_as_the_head_does():
    labels = torch.tensor([0] + [1] * 20)
    heads = heads_of(Slda, noise(21, 30) + labels[:, None], labels, {"summary": 30})
    scores = heads(noise(50, 30))
    ratios = Fusion.of(heads, torch.tensor([[0.0], [1]]))(scores).diff() / scores[:, 0].diff()
    assert ratios.min() > 0
    assert float(ratios.min()) == pytest.approx(float(ratios.max()))


@pytest.mark.parametrize(("kind", "settings"), [(Slda, {}), (Ridge, {"features": 3}), (Ncm, {})])
def test_one_image_under_every_label_leaves_them_equally_likely(kind, settings):
    heads = heads_of(kind, noise(1, 9).repeat(3, 1), torch.arange(3), {"summary": 9}, **settings)
    logits = Fusion.of(heads, fit_views(heads, [])[1])(heads(noise(1, 9)))
    assert logits.softmax(1)[0].tolist() == pytest.approx([1 / 3] * 3)


def accuracies(points, labels):
    """Of the head alone and of the fitted fusion, on the half that is not taught."""
    (taught, new), (known, truth) = points.chunk(2), labels.chunk(2)
    heads = heads_of(Slda, taught, known, {"summary": points.shape[1]})
    _, factors = fit_views(heads, list(heads.held_out(taught, known, torch.arange(len(known)))))
    found = heads(new)[:, 0], Fusion.of(heads, factors)(heads(new))
    return [float((logits.argmax(1) == truth).double().mean()) for logits in found]


def test_angles_help_with_faint_images_and_do_not_harm_classes_on_a_line():
    labels = torch.arange(2000) % 40
    means = noise(40, 50) * torch.linspace(0.5, 3, 40)[:, None]
    clearness = torch.linspace(0.3, 1.7, 25).repeat_interleave(40).repeat(2)[:, None]
    plain, fused = accuracies(clearness * means[labels] + noise(2000, 50), labels)
    assert fused > plain + 0.05

    labels = torch.arange(2000) % 5
    plain, fused = accuracies(noise(1, 50) * labels[:, None] + noise(2000, 50), labels)
    assert min(plain, fused) > 0.98


def test_a_chain_of_near_images_is_one_burst_within_its_class_only():
    drift = noise(1, 50) + 0.2 * torch.arange(6)[:, None] * noise(2, 50)[1]
    points = torch.cat([drift, drift[:1], noise(20, 50)])
    labels = torch.tensor([0] * 6 + [1] + [0, 1] * 10)
    heads = heads_of(Slda, points, labels, {"summary": 50})
    groups = find_bursts(heads, points, labels, torch.arange(27))
    assert (len(groups[:6].unique()), len(groups.unique())) == (1, 22)
    wanted = find_bursts(heads, points, labels, torch.arange(27), torch.tensor([3, 9]))
    assert (wanted >= 0).nonzero()[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 9]


def test_bursts_are_found_in_a_class_too_large_to_compare_all_pairs():
    points = noise(700, 60).repeat_interleave(3, 0) + 0.01 * noise(2100, 60)
    labels = torch.zeros(2100, dtype=torch.int64)
    groups = find_bursts(heads_of(Slda, points, labels, {"summary": 60}), points, labels, labels)
    assert 700 <= len(groups.unique()) <= 715  # halving the class may cut a few


@pytest.mark.parametrize(("kind", "settings"), [(Slda, {}), (Ridge, {"features": 3})])
def test_a_quick_solution_keeps_only_the_earlier_shrinkage(kind, settings):
    labels = torch.arange(20) % 3
    points = noise(20, 5) + labels[:, None]
    earlier, later = (
        heads_of(kind, points[:n], labels[:n], {"summary": 5}, **settings).first for n in (18, 20)
    )
    metric = earlier.solve().metric

    def moment(head):
        means = head.sums / head.counts[:, None]
        scatter = head.products - means.T @ head.sums
        return metric.scatter_share * scatter + metric.means_share * means.T @ means

    later.solve_from(earlier, points[18:])
    expected = (metric.matrix - moment(earlier) + moment(later)).inverse()
    torch.testing.assert_close(later.solve().inverse, expected)
