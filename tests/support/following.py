"""`--follow` in this process, one look at a time, so that no test has to wait for it."""

from skillspec_otel.config import export_options
from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.follow import Follower


class InProcessFollower:
    """With `idle_s` at 0 it closes each run at once. A second one on the same folder is a restart."""

    def __init__(self, folder, *, idle_s=0, to=None, mask=()):
        self.spans, self.news = folder / "followed.jsonl", []
        options, to = export_options("full", mask, "events", restamp=False, idle=idle_s), to or str(self.spans)
        self.bookmarks = Bookmarks(str(folder / "follow.sqlite"), to, options)
        self.follower = Follower(to, options, self.bookmarks, since_ns=None, tell=self.news.append)

    def look_at(self, *paths):
        self.follower.notice(map(str, paths))
        for _ in range(2):  # a look can make a second one due at once
            self.follower.work()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.bookmarks.close()
