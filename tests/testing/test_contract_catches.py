import broken_methods
import pytest

from everlearn import check_method


@pytest.mark.parametrize("name", ["Linear", "ShakenByAnEarlyEnd"])
def test_a_sound_method_passes(name):
    assert check_method(getattr(broken_methods, name), "class-incremental") is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("StopsLearning", "on easy task 4"),
        ("ForgetsAtTheEnd", "on easy task 1, after 600 batches"),
        ("Guesses", "on easy task"),
        ("NeverTrainsItsProjector", "projector never changed"),
        ("NeverTrainsAPartOfItsNetwork", "part net.unused never changed"),
        ("HiddenCounter", "resumed run differs"),
        ("HiddenTensor", "not in state_dict: kept"),
        ("GlobalRandomness", "global generator"),
        ("LearnsFromEvaluation", "evaluation changed head.bias"),
        ("NeedsCompanions", "other images in its batch"),
        ("ReplacesItsHead", "replaced old parameters"),
        ("ForgetsOnGrowth", "changed the logits of old classes"),
    ],
)
def test_each_breach_is_caught(name, message):
    with pytest.raises(AssertionError, match=message):
        check_method(getattr(broken_methods, name), "class-incremental")
