"""`--follow` in this process, one look at a time, so that no test has to wait for it."""

import json
import os
import sqlite3
from contextlib import closing

from skillspec_otel.config import export_options, policy_of
from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.follow import Follower


class InProcessFollower:
    """With `idle_s` at 0 it closes each run at once. A second one on the same folder is a restart."""

    def __init__(self, folder, *, idle_s=0, to=None, mask=()):
        self.spans, self.news = folder / "followed.jsonl", []
        options = export_options(policy_of("full", mask, ()), "events", restamp=False, idle=idle_s)
        to = to or str(self.spans)
        self.bookmarks = Bookmarks(str(folder / "follow.sqlite"), to, options)
        self.follower = Follower(to, options, self.bookmarks, since_ns=None, tell=self.news.append)

    def put_bookmarks(self, runs, stored):
        """A bookmark is filed under an absolute path, so those of an earlier release are put in under this test's."""
        with closing(sqlite3.connect(self.bookmarks.path)) as database, database:
            for name, bookmark in stored.items():
                row = [self.bookmarks._destination, os.fsencode(runs / name), json.dumps(bookmark)]
                database.execute("INSERT INTO sent_v1 VALUES (?, ?, ?)", row)

    def look_at(self, *paths):
        self.follower.notice(map(str, paths))
        for _ in range(2):  # a look can make a second one due at once
            self.follower.work()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.bookmarks.close()
