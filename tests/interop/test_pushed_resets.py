"""Resets that the broker pushes to consumers, as it does when useServerSideResetOffset is false."""

import pytest

from tests.interop.applications import start
from tests.interop.clients import numbered


# Apache chooses the C++ form by the administrator's language, which is Java here.
@pytest.mark.parametrize("language", ["go", pytest.param("cpp", marks=pytest.mark.gantry_only)])
def test_pushed_reset_rewinds_a_running_consumer(stage, language):
    stage.use_private_cluster(useServerSideResetOffset=False)
    topic, group = stage.topic(1), stage.unique("group")
    stage.producer().spread(topic, numbered("m", 2), queues=1)
    consumer = start(stage, language, "consume", topic, group=group)
    stage.wait_for_commit(group, topic, [2])

    stage.mqadmin("resetOffsetByTime", "-g", group, "-t", topic, "-s", 1)
    assert sorted(consumer.bodies("received", 4)[2:4]) == numbered("m", 2)


def test_pushed_reset_rewinds_a_running_java_consumer(stage):
    stage.use_private_cluster(useServerSideResetOffset=False)
    topic = stage.topic(1)
    stage.producer().spread(topic, numbered("m", 2), queues=1)
    consumer = stage.push_consumer(topic)
    stage.wait_for_commit(consumer.group, topic, [2])

    stage.mqadmin("resetOffsetByTime", "-g", consumer.group, "-t", topic, "-s", 1)
    assert sorted(each.text for each in consumer.wait_nudging(4)[2:4]) == numbered("m", 2)
