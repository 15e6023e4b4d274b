"""A few pages on loopback, at the paths and with the labels that some WebArena tasks expect.

It is not WebArena: it only gives the real logins, start pages and evaluators something to act on.
"""

import html
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from envharness.envs.browser.configs import SITES

LOGIN = """<form method="post" action="/login"><label>{name} <input name="user"></label>
<label>Password <input name="password" type="password"></label><button>{button}</button></form>"""
FORUM = """<a href="/reddit/login">Log in</a><form method="post" action="/reddit/bio">
<label>Biography <input name="bio"></label><button>Save</button></form>"""


class SmallSite(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sites = {site: f"{self.url}/{site}" for site in SITES}
        self.bio, self.logins, self.resets, self.is_down = "", [], 0, False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def page(self, path):
        if path == "/control/reset":
            self.bio, self.resets = "", self.resets + 1
        if path.startswith("/reddit/user/"):
            return f'<p class="user-bio__biography">{html.escape(self.bio)}</p>'
        away = f"http://localhost:{self.server_port}/elsewhere"  # This server, by another name.
        return {
            "/control/status": "Ready for duty!",
            "/gitlab": f'<a href="/gitlab/dashboard/todos">Todos</a> <a href="{away}">Away</a>',
            "/gitlab/users/sign_in": LOGIN.format(name="Username or email", button="Sign in"),
            "/reddit": FORUM,
            "/reddit/login": LOGIN.format(name="Username", button="Log in"),
            "/shopping/customer/account/login/": LOGIN.format(name="Email", button="Sign In"),
            "/shopping_admin": LOGIN.format(name="Username", button="Sign in"),
            "/elsewhere": "Text from outside",
        }.get(path, "<p>Nothing here.</p>")

    def handle_error(self, request, client_address):
        """A closed tab has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.page(urlsplit(self.path).path).encode()
        self.send_response(502 if self.server.is_down else 200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.logins += form.get("user", [])
        self.server.bio = form.get("bio", [self.server.bio])[0]
        self.do_GET()

    def log_message(self, *args):
        pass
