"""
Sends the same seeded requests to two brokers, and compares the replies.

An episode is a short run of requests on topics and groups of its own. It ends early if one broker
takes a change that the other refuses, since their states then part.

    pair.py      the two brokers, and how to know that both are done with a request
    replies.py   what must differ, and the comparison of the rest
    episode.py   the random choices of an episode, and the tally of a run
    topics.py, records.py, settings.py, groups.py   the episodes
"""
