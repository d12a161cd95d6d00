from dataclasses import replace

import pytest
import shapely

from mapgen.errors import InputError
from mapgen.pipeline.review import deliver
from mapgen.reviewing.queue import ReviewQueues
from mapgen.reviewing.reviewed_map import ReviewedMap
from tests.support.maps import house, lonlat, road, village


def walk(queues, name, **options):
    """The features of a queue, read one page of one at a time."""
    features, page = [], queues.page(name, **options)
    while page.features:
        features += page.features
        page = queues.page(name, after=page.next, **options)
    assert page.left == len(features)
    assert features == queues.page(name, limit=100, **options).features
    return features


def ids(features):
    return [feature.properties["id"] for feature in features]


def sure(feature, confidence):
    return replace(feature, properties=feature.properties | {"confidence": confidence})


def test_a_decision_takes_a_feature_off_its_queue_until_it_is_undone(out):
    queues = ReviewQueues(reviewed := ReviewedMap(out))
    new, unconfirmed = walk(queues, "new"), walk(queues, "unconfirmed")
    assert (
        [feature.kind for feature in new] == [feature.kind for feature in unconfirmed] == ["building", "road"]
    )
    assert walk(queues, "new", kind="road") == new[1:]

    reviewed.reject(ids(new[:1]))
    reviewed.accept(ids(unconfirmed[:1]))
    for _ in ("before the files are written", "and after"):
        assert (walk(queues, "new"), walk(queues, "unconfirmed")) == (new[1:], unconfirmed[1:])
        assert [f.properties["review"] for f in walk(queues, "decided")] == ["accepted", "rejected"]
        totals = queues.totals(reviewed.changes())
        assert [totals["building", name] for name in ("found", "new", "unconfirmed")] == [3, 0, 0]
        deliver(out)
    reviewed.undo(ids(new[:1]))
    assert walk(queues, "new") == new


def test_the_least_certain_come_first_and_ties_are_not_lost(remap):
    houses = [sure(house(20 * n, 30), value) for n, value in enumerate((0.7, 0.3, 0.7, 0.9, 0.7), 1)]
    roads = [sure(road((10, y), (200, y)), value) for y, value in ((100, 0.7), (150, 0.1))]
    queues = ReviewQueues(ReviewedMap(remap(houses + roads)))
    features = walk(queues, "uncertain")
    assert [feature.properties["confidence"] for feature in features] == [0.1, 0.3, 0.7, 0.7, 0.7, 0.7, 0.9]
    assert walk(queues, "new") == walk(queues, "unconfirmed") == []

    third = queues.page("uncertain", limit=3)
    queues.reviewed.accept(ids(features[2:4]))
    assert queues.page("uncertain", after=third.next).features == features[4:5]


def test_the_parts_of_a_road_that_a_drawn_one_splits_are_still_to_review(out):
    queues = ReviewQueues(ReviewedMap(out))
    queues.reviewed.draw(lonlat(shapely.LineString([(150, 170), (220, 170)])))
    parts = walk(queues, "new", kind="road")
    assert sorted(round(part.number("length_m")) for part in parts) == [70, 80]
    queues.reviewed.accept(ids(parts[:1]))
    assert walk(queues, "new", kind="road") == parts[1:]


def test_decisions_on_an_older_flight_queue_up_until_they_are_made_again(remap):
    found, _ = village()
    queues = ReviewQueues(ReviewedMap(remap(found, image="scene_20180601.tif")))
    queues.reviewed.reject(ids(found[:2]))
    assert walk(queues, "outdated") == []
    remap(found, image="scene_20220601.tif")
    queues.reviewed.reject(ids(found[:1]))
    assert ids(walk(queues, "outdated")) == ids(found[1:2])


@pytest.mark.parametrize("after", ["", "[1]", '["a", 0, 0, ""]', "[0, 0, 1e999, 0]"])
def test_a_bad_cursor_is_refused(out, after):
    with pytest.raises(InputError, match="not a place in a queue"):
        ReviewQueues(ReviewedMap(out)).page("new", after=after)
