"""Make the README's pictures: the demo's plot, and the live page in Chromium. It needs the `test` extra."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from rtloc.demo import CLIP

PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"
RTLOC = [sys.executable, "-m", "rtloc"]


def main() -> None:
    """Write demo.png and live.png."""
    subprocess.run(
        [*RTLOC, "demo", "--overwrite", "--plot", PICTURES / "demo.png"], stdout=subprocess.DEVNULL, check=True
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 610})
        command = [*RTLOC, "live", "--input", CLIP.name, "--web", "--port", "0"]
        with subprocess.Popen(command, cwd=CLIP.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as live:
            assert live.stderr
            page.goto(live.stderr.readline().decode().split()[-1])
            page.wait_for_timeout(7600)
            page.screenshot(path=PICTURES / "live.png")


if __name__ == "__main__":
    main()
