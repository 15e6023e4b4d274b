"""The program that holds the browser.

It imports nothing of envharness, so that it can run in another Python environment.
"""
