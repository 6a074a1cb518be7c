"""A GitHub on loopback, with edge cases. It serves under /api/v3, as Enterprise does."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TOKEN = "test-token-do-not-show"
WHEN = "2027-01-02T03:04:05Z"
IDS = {"acme/app": "1", "acme/private": "2"}


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    body: object


class FakeGitHub:
    def __init__(self, url):
        self.url = f"{url}/api/v3"
        self.seen = []
        self.issues = {repo: [] for repo in IDS}
        self.comments = {}
        self.pulls = {}
        """By number, in acme/app: the pull request itself, and each of its lists."""
        self.renamed = {}
        self.forbidden = ()
        """Ends of paths that the token has no right to."""
        self.canned = []
        """Answers for the next requests: (status, headers, body), "hang up" or "stall"."""
        self.canned_writes = []
        """The same, for the next requests that are not reads."""
        self.may_push = True
        self.incomplete = False
        self.numbers_pages = False
        """As Enterprise does for every list, and github.com for comments."""

    @property
    def settings(self):
        return {"api_url": self.url, "token": TOKEN, "default_repo": "acme/app"}

    @property
    def writes(self):
        return [seen for seen in self.seen if seen.method != "GET"]

    def user(self, login="octo-bot"):
        links = "avatar events followers following gists html organizations"
        links += " received_events repos starred subscriptions"
        urls = {f"{name}_url": self.url for name in links.split()}
        return {
            "login": login,
            "id": 1,
            "node_id": "U",
            "gravatar_id": "",
            "type": "User",
            "site_admin": False,
            "url": self.url,
            **urls,
        }

    def label(self, name):
        return {
            "id": 1,
            "node_id": "L",
            "url": self.url,
            "name": name,
            "description": None,
            "color": "ffffff",
            "default": False,
            "archived_at": None,
            "archived_by": None,
        }

    def add_issue(self, title="Title", repo="acme/app", labels=(), is_pull=False, **more):
        number = len(self.issues[repo]) + 1
        url = f"{self.url}/repos/{repo}/issues/{number}"
        issue = dict.fromkeys(("url", "labels_url", "comments_url", "events_url", "html_url"), url)
        issue |= {
            "id": 9000 + number,
            "node_id": "I",
            "number": number,
            "title": title,
            "state": "open",
            "body": "Body",
        }
        issue |= {
            "repository_url": f"{self.url}/repos/{repo}",
            "user": self.user(),
            "labels": list(map(self.label, labels)),
        }
        issue |= {
            "assignee": None,
            "assignees": [],
            "milestone": None,
            "locked": False,
            "comments": 0,
        }
        issue |= {
            "closed_at": None,
            "created_at": WHEN,
            "updated_at": WHEN,
            "author_association": "NONE",
            **more,
        }
        if is_pull:
            issue["pull_request"] = dict.fromkeys(("url", "html_url", "diff_url", "patch_url"), url)
        self.issues[repo].append(issue)
        return issue

    def add_pull(self, title="Title", merged=False, draft=False, **more):
        state = {"state": "closed", "closed_at": WHEN} if merged else {}
        issue = self.add_issue(title, is_pull=True, draft=draft, **state, **more)
        issue["pull_request"]["merged_at"] = merged_at = WHEN if merged else None
        own = {"issue_url": issue["url"], "merged_at": merged_at, "merged": merged}
        own |= {
            "base": {"ref": "main", "sha": "b"},
            "head": {"ref": "fix", "sha": f"c{issue['id']}"},
        }
        lists = {name: [] for name in ("files", "reviews", "comments", "check_runs", "statuses")}
        self.pulls[issue["number"]] = pull = SimpleNamespace(issue=issue, own=own, **lists)
        return pull

    def add_file(self, pull, name, patch=None, status="modified", **more):
        file = dict.fromkeys(("blob_url", "raw_url", "contents_url"), self.url)
        file |= {"sha": "f", "filename": name, "status": status, "additions": 1, "deletions": 0}
        pull.files.append(file | {"changes": 1} | ({"patch": patch} if patch else {}) | more)

    def add_review(self, pull, login, state, body=""):
        review = {"id": len(pull.reviews) + 1, "user": self.user(login), "state": state}
        review |= {"body": body, "submitted_at": WHEN, "commit_id": pull.own["head"]["sha"]}
        pull.reviews.append(review | {"pull_request_url": pull.issue["url"]})

    def add_line_comment(self, pull, body, path, line):
        comment = {"id": len(pull.comments) + 1, "user": self.user(), "created_at": WHEN}
        comment |= {"body": body, "path": path, "line": line}
        pull.comments.append(comment | {"pull_request_url": pull.issue["url"]})

    def add_comment(self, issue, body):
        thread = self.comments.setdefault(issue["url"], [])
        thread.append(
            {
                "id": len(thread) + 1,
                "node_id": "C",
                "url": self.url,
                "html_url": self.url,
                "issue_url": issue["url"],
                "body": body,
            }
            | {
                "user": self.user(),
                "created_at": WHEN,
                "updated_at": WHEN,
                "author_association": "NONE",
            }
        )
        issue["comments"] = len(thread)
        return thread[-1]

    def answer(self, seen):
        if self.canned:
            return self.canned.pop(0)
        if self.canned_writes and seen.method != "GET":
            return self.canned_writes.pop(0)
        if seen.path.endswith(self.forbidden):
            return 403, {}, {"message": "Resource not accessible by personal access token"}
        if seen.path == "/search/issues":
            return self._search(seen)
        name = seen.path.removeprefix("/repos/")
        if name in self.renamed:
            return 301, {"Location": f"{self.url}/repositories/{IDS[self.renamed[name]]}"}, {}
        for repo, id in IDS.items():
            if name in {repo, f"/repositories/{id}"}:
                return 200, {}, {"full_name": repo}
        if route := re.fullmatch(
            r"/(?:repos/acme/app|repositories/1)/(pulls|commits)(.*)", seen.path
        ):
            return self._of_pulls(seen, route[1], *route[2].split("/")[1:])
        route = re.fullmatch(
            r"/(?:repos/([^/]+/[^/]+)|repositories/(\d+))/issues(?:/(\d+)(?:/(\w+)/?(.*))?)?",
            seen.path,
        )
        repo = route and (route[1] or next(name for name, id in IDS.items() if id == route[2]))
        if repo not in self.issues or int(route[3] or 0) > len(self.issues[repo]):
            return 404, {}, {"message": "Not Found"}
        by_id, body = f"/repositories/{IDS[repo]}/issues", seen.body
        if not route[3]:
            if seen.method == "GET":
                state = seen.query.get("state", "open")
                listed = [each for each in self.issues[repo] if state in {"all", each["state"]}]
                return self._page(listed[::-1], by_id, seen)
            labels = body.get("labels", []) if self.may_push else []
            return 201, {}, self.add_issue(body["title"], repo, labels, body=body.get("body"))
        issue = self.issues[repo][int(route[3]) - 1]
        match seen.method, route[4]:
            case "GET", "comments":
                return self._page(
                    self.comments.get(issue["url"], []), f"{by_id}/{route[3]}/comments", seen
                )
            case "POST", "comments":
                return 201, {}, self.add_comment(issue, body["body"])
            case "POST", "assignees":
                issue["assignees"] += map(self.user, body["assignees"] if self.may_push else [])
                return 201, {}, issue
            case "DELETE", "assignees":
                leaving = body["assignees"] if self.may_push else []
                issue["assignees"] = [x for x in issue["assignees"] if x["login"] not in leaving]
                return 200, {}, issue
            case _, "labels":
                kept = [each for each in issue["labels"] if each["name"] != unquote(route[5])]
                issue["labels"] = kept + list(map(self.label, (body or {}).get("labels", [])))
                return 200, {}, issue["labels"]
        body = dict(body or {})
        if body.get("state", issue["state"]) == issue["state"]:
            body.pop("state_reason", None)
        elif body["state"] == "closed":
            body = {"state_reason": "completed", "closed_at": WHEN} | body
        issue.update(body)
        return 200, {}, issue

    def _search(self, seen):
        terms = seen.query["q"].split()
        repo, of_pulls = terms[0].removeprefix("repo:"), "is:pr" in terms
        if repo not in self.issues or not (of_pulls or "is:issue" in terms):
            return 422, {}, {"message": "Validation Failed"}
        hits = [x | {"score": 1} for x in self.issues[repo] if ("pull_request" in x) == of_pulls]
        status, headers, items = self._page(hits, seen.path, seen)
        found = {"total_count": len(hits), "incomplete_results": self.incomplete}
        return status, headers, found | {"items": items, "search_type": "lexical"}

    def _of_pulls(self, seen, kind, key=None, part=None):
        def listed(pull):
            of_issues = {"pull_request", "repository_url", "comments", "events_url", "labels_url"}
            return {k: v for k, v in pull.issue.items() if k not in of_issues} | pull.own

        path = seen.path.replace("/repos/acme/app", "/repositories/1")
        if not key:
            states = {"all": ["open", "closed"]}.get(state := seen.query["state"], [state])
            pulls = [listed(x) for x in self.pulls.values() if x.issue["state"] in states]
            return self._page(pulls[::-1], path, seen)
        if kind == "commits":
            (pull,) = (x for x in self.pulls.values() if x.own["head"]["sha"] == key)
            name = {"check-runs": "check_runs", "status": "statuses"}[part]
            status, headers, items = self._page(getattr(pull, name), path, seen, by_number=True)
            return status, headers, {"total_count": len(getattr(pull, name)), name: items}
        pull = self.pulls[int(key)]
        if part:
            return self._page(getattr(pull, part)[:3000], path, seen, by_number=True)
        counts = {"changed_files": len(pull.files), "review_comments": len(pull.comments)}
        return 200, {}, listed(pull) | counts

    def _page(self, items, path, seen, by_number=False):
        """By number, or by a cursor that names an item, as github.com's lists of issues do."""
        size = int(seen.query.get("per_page", 30))
        if by_number or self.numbers_pages:
            page = int(seen.query.get("page", 1))
            near = {"prev": page - 1, "next": page + 1 if page * size < len(items) else 0}
            links = [
                f'<{self.url}{path}?{urlencode(seen.query | {"page": number})}>; rel="{name}"'
                for name, number in near.items()
                if number
            ]
            return 200, {"Link": ", ".join(links)}, items[(page - 1) * size : page * size]
        ids = [str(item["id"]) for item in items]
        start = ids.index(seen.query["after"]) + 1 if "after" in seen.query else 0
        if start + size >= len(items):
            return 200, {}, items[start:]
        following = urlencode(seen.query | {"after": ids[start + size - 1]})
        return (
            200,
            {"Link": f'<{self.url}{path}?{following}>; rel="next"'},
            items[start : start + size],
        )


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        address = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = address.path.removeprefix("/api/v3")
        seen = Seen(self.command, path, dict(parse_qsl(address.query)), self.headers, body)
        self.server.fake.seen.append(seen)
        if (answer := self.server.fake.answer(seen)) == "stall":
            self.rfile.read()  # Until the client gives up.
        if isinstance(answer, str):
            return
        status, headers, data = answer[0], answer[1], json.dumps(answer[2]).encode()
        if status == 200 and self.command == "GET":
            headers = headers | {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
            if self.headers["If-None-Match"] == headers["ETag"]:
                status, headers, data = 304, {}, b""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


@contextmanager
def fake_github():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.fake = FakeGitHub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.fake
        finally:
            server.shutdown()
