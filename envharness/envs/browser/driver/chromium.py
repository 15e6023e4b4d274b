# mypy: disable-error-code="import-untyped, import-not-found"
"""Has BrowserGym use one warm Chromium, where it would start two for each episode."""

import os
from types import SimpleNamespace
from typing import Any

import browsergym.core
import browsergym.core.env
from playwright.sync_api import sync_playwright

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_WATCH_TIMERS = """(() => {
  const pending = new Set(), set = window.setTimeout, clear = window.clearTimeout;
  window.setTimeout = (work, delay, ...rest) => {
    const id = set(work, delay, ...rest);
    if (!(delay > 600)) { pending.add(id); set(() => pending.delete(id), delay); }
    return id;
  };
  window.clearTimeout = (id) => { pending.delete(id); clear(id); };
  const busy = () => pending.size || window.jQuery?.timers?.length
    || document.getAnimations().some((one) => one.playState === "running");
  window.envharnessSettled = async (most) => {
    const end = performance.now() + most;
    do await new Promise((wake) => set(wake, 15)); while (busy() && performance.now() < end);
  };
})()"""
SETTLE = "window.envharnessSettled?.(1500)"
"""Waits for short timers and animations, so that a page is not read while it is changing."""


def launch_options(program: str | None) -> dict[str, Any]:
    # Chromium cannot sandbox itself as root. For other users, Playwright must be told to let it.
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    return {"executable_path": program, "args": _FLAGS, "chromium_sandbox": not is_root}


class WarmChromium:
    """Stands in for Playwright's browser. An episode still gets a context of its own."""

    def __init__(self, program: str | None, pause: float) -> None:
        self._playwright = sync_playwright().start()
        try:
            options = launch_options(program)
            self._browser = self._playwright.chromium.launch(**options, slow_mo=1000 * pause)
        except Exception:
            self._playwright.stop()
            raise
        browsergym.core._set_global_playwright(
            SimpleNamespace(
                selectors=self._playwright.selectors,
                chromium=SimpleNamespace(launch=lambda **_: self),
            )
        )
        browsergym.core.env.Chat = _WindowlessChat
        browsergym.core.env.extract_screenshot = lambda page: None

    def new_context(self, **options: Any) -> Any:
        context = self._browser.new_context(accept_downloads=False, **options)
        context.add_init_script(_WATCH_TIMERS)
        return context

    def close(self) -> None:
        """BrowserGym calls this after each episode."""

    def quit(self) -> None:
        self._browser.close()
        self._playwright.stop()


class _WindowlessChat:
    def __init__(self, **_: Any) -> None:
        self.messages: list[dict[str, str]] = []

    def add_message(self, role: str, msg: str) -> None:
        self.messages.append({"role": role, "message": msg})

    def close(self) -> None:
        pass
