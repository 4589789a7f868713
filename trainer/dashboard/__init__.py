"""`softgauge dashboard`: web pages that show what the gateways on a broker report.

    broker -> feed.py (and trends.py) -> pages.py (and templates/) -> server.py -> browser

Nothing here imports the trainer's libraries, so the `dashboard` extra is enough to run it.
"""
