"""WebArena and MiniWoB++, through BrowserGym."""
