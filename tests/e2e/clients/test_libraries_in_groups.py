"""Consumer groups as an application sees them, through real client libraries."""

import itertools
from dataclasses import dataclass

import pytest

from support.batches import Record
from support.libraries import LIBRARIES, PARTITIONS
from support.marks import either_ending
from support.programs import java, pypi
from support.teams import SHORT_SESSION_MS, Feed, Team, prompt_broker
from support.waiting import wait_until

EVERY_PARTITION = set(range(PARTITIONS))
shared_broker = pytest.fixture(prompt_broker, scope="module", name="shared_broker")


@dataclass
class Consumer:
    """A client whose program takes settings and orders, and reports events."""

    build: object
    eager: str
    cooperative: str


JAVA = Consumer(
    java,
    "org.apache.kafka.clients.consumer.RangeAssignor",
    "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
)
LIBRDKAFKA = Consumer(lambda: pypi("confluent_kafka"), "range", "cooperative-sticky")
either_consumer = pytest.mark.parametrize(
    "consumer", [JAVA, LIBRDKAFKA], ids=["java", "librdkafka"]
)


@pytest.fixture
def feed(broker, name):
    return Feed(broker, name)


@pytest.fixture
def new_team(feed, tmp_path, cleanup):
    groups = (f"{feed.topic}-group-{number}" for number in itertools.count())
    return lambda: cleanup.enter_context(Team(feed, next(groups), tmp_path))


@pytest.fixture
def team(new_team):
    return new_team()


def sizes(shares):
    return sorted(map(len, shares.values()))


@pytest.mark.parametrize("library", [each.param() for each in LIBRARIES])
def test_a_client_shares_commits_leaves_and_resumes(broker, feed, team, library):
    def produce(partition, offset):
        return partition, Record(b"%d %d" % (partition, offset))

    places = [(partition, 0) for partition in range(PARTITIONS)]
    assert library.on(broker).produce(feed.topic, itertools.starmap(produce, places)) == places
    feed.end_offset = 1
    first = team.add(library.command)
    team.expect(places)

    second = team.add(library.command)
    assert sizes(team.feed_and_expect()) == [2, 3]
    first.leave()
    assert team.feed_and_expect() == {second: EVERY_PARTITION}
    second.leave()
    assert team.describe().state == "Empty"

    missed = feed.more()
    last = team.add(library.command)
    team.expect(missed)
    last.leave()


@pytest.mark.full
@either_consumer
def test_groups_of_1_3_5_and_7_share_five_partitions(team, consumer):
    for wanted in ([5], [1, 2, 2], [1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 1]):
        while len(team.members) < len(wanted):
            team.add(consumer.build())
        shares = team.feed_and_expect()
        assert sizes(shares) == wanted
        assert {member: member.held for member in team.members} == shares


@pytest.mark.full
def test_two_groups_each_get_every_record(feed, new_team):
    teams = {new_team(): JAVA, new_team(): LIBRDKAFKA}
    for team, consumer in teams.items():
        team.add(consumer.build())
        team.add(consumer.build())
    for team in teams:
        team.settle()
    places = feed.more()
    for team in teams:
        team.expect(places)


@pytest.mark.full
@either_consumer
def test_the_others_resume_from_a_killed_consumers_commits(feed, team, consumer):
    victim = team.add(consumer.build(), session_timeout_ms=SHORT_SESSION_MS)
    others = [team.add(consumer.build()) for _ in range(2)]
    before = team.feed_and_expect()

    victim.order("stop-committing")
    places = feed.more()
    for member, share in before.items():
        wanted = [place for place in places if place[0] in share]
        assert member.take(len(wanted)) == wanted
    victim.kill()

    uncommitted = [place for place in places if place[0] in before[victim]]
    after = team.expect(uncommitted)
    assert uncommitted
    assert list(after) == others
    team.feed_and_expect()


@pytest.mark.full
@either_consumer
def test_a_consumer_seeks_back_and_replays(feed, team, consumer):
    member = team.add(consumer.build())
    team.feed_and_expect()
    for partition, start in ((3, 0), (1, 2)):
        member.order("seek", partition, start)
        wanted = [(partition, offset) for offset in range(start, feed.end_offset)]
        assert member.take(len(wanted)) == wanted
    team.feed_and_expect()


@pytest.mark.full
@either_consumer
@pytest.mark.parametrize("style", ["eager", "cooperative"])
def test_what_a_member_gives_up_when_another_joins(team, consumer, style):
    settings = {"partition_assignment_strategy": getattr(consumer, style)}
    first = team.add(consumer.build(), **settings)
    team.feed_and_expect()
    second = team.add(consumer.build(), **settings)
    shares = team.feed_and_expect()
    assert sizes(shares) == [2, 3]

    revoked = [partitions for event, partitions in first.events if event == "revoked"]
    if style == "eager":
        assert (team.describe().protocol, revoked) == ("range", [EVERY_PARTITION])
    else:
        assert (team.describe().protocol, revoked) == ("cooperative-sticky", [shares[second]])


@pytest.mark.full
@either_consumer
def test_static_members_restart_with_no_rebalance(feed, team, consumer):
    def start(instance):
        return team.add(consumer.build(), group_instance_id=instance)

    # The first to join leads, so a follower is killed and then the leader closes.
    members = {"leader": start("leader")}
    team.settle()
    members["follower"] = start("follower")
    shares = team.feed_and_expect()
    for instance, other, ending in (
        ("follower", "leader", "kill"),
        ("leader", "follower", "leave"),
    ):
        share, events = shares[members[instance]], members[other].events
        getattr(members[instance], ending)()
        missed = feed.more()
        members[instance] = start(instance)
        shares = team.expect(missed)
        assert members[instance].events == [("assigned", share)]
        assert members[other].events == events


@pytest.mark.full
@either_ending
def test_consumers_carry_on_over_a_restart_of_the_broker(broker, team, ending):
    for consumer in (JAVA, LIBRDKAFKA):
        team.add(consumer.build(), reconnect_backoff_max_ms=200)
    shares = team.feed_and_expect()
    events = [member.events for member in team.members]

    broker.restart(ending)
    wait_until(team.commits, "the commits to load")
    assert team.commits() == [team.feed.end_offset] * PARTITIONS
    assert team.feed_and_expect() == shares
    assert [member.events for member in team.members] == events
