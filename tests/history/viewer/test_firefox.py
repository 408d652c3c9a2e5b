"""An exported page and the viewer's main path in a stock Firefox, since an export goes to people with any browser."""

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from bridge import export_session
from tests.history.viewer.browsing import viewer_in_thread, write_turns
from tests.needs import program

pytestmark = pytest.mark.slow

MATCH_IN_SIGHT = """
const [range] = CSS.highlights.get("current") ?? [], box = range?.getClientRects()[0];
const seen = box && document.elementFromPoint(box.x + 2, box.y + box.height / 2);
return seen && seen === range.startContainer.parentElement ? String(range) : null;
"""


class Firefox(webdriver.Firefox):
    """A headless Firefox that resolves no names, with the few gestures that these tests need."""

    def __init__(self, downloads):
        options = webdriver.FirefoxOptions()
        options.binary_location = program("firefox-esr")
        for argument in ("--headless", "--width=1400", "--height=900"):
            options.add_argument(argument)
        options.set_preference("network.dns.disabled", True)
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        super().__init__(options, webdriver.FirefoxService(program("geckodriver")))

    def wait_for(self, condition):
        return WebDriverWait(self, 20, 0.05, [StaleElementReferenceException]).until(lambda _: condition())

    def showing(self, selector, text=""):
        """Waits for a visible element that holds the text, and returns it."""

        def look():
            found = self.find_elements(By.CSS_SELECTOR, selector)
            return next((each for each in found if each.is_displayed() and text in each.text), None)

        return self.wait_for(look)

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def background(self):
        return self.showing("body").value_of_css_property("background-color")


@pytest.fixture
def firefox(home):
    with Firefox(home) as browser:
        yield browser


@pytest.fixture
def story(chat):
    """Long enough to have several pages, in the viewer and in an export."""
    chat.prompt("Find the needle")
    chat.shell("make", "a line of the log\n" * 2000 + "a deep NEEDLE\n" + "more\n" * 50)
    chat.edit_file("a.py", "1\n", "2\n")
    write_turns(chat, 150)
    chat.turn("Go", "A last Needle")
    return chat


def replay_find_and_switch_theme(firefox):
    firefox.showing("#position", "1 / 304")
    firefox.press(Keys.RIGHT, Keys.RIGHT)
    firefox.showing(".step.now", "make")
    assert not firefox.find_element(By.CSS_SELECTOR, ".kind-edit.step").is_displayed()
    firefox.press(Keys.SPACE)
    firefox.showing("#context-files", "a.py")
    firefox.press(Keys.ESCAPE, Keys.HOME)
    firefox.showing("#position", "1 / 304")

    firefox.press("f", "needle")
    for count, match in (("1/3", "needle"), ("2/3", "NEEDLE"), ("3/3", "Needle")):
        firefox.press(Keys.ENTER)
        firefox.showing("#find output", count)
        assert firefox.wait_for(lambda: firefox.execute_script(MATCH_IN_SIGHT)) == match

    assert firefox.background() == "rgb(255, 255, 255)"
    firefox.showing("#theme").click()
    assert firefox.background() == "rgb(18, 19, 24)"
    firefox.refresh()
    assert firefox.background() == "rgb(18, 19, 24)"
    assert firefox.wait_for(lambda: firefox.execute_script(MATCH_IN_SIGHT)) == "Needle"


def test_an_exported_page(firefox, story, home):
    firefox.get(export_session(story.id, output=home / "chat.html").as_uri())
    replay_find_and_switch_theme(firefox)


def test_the_viewer_from_its_list_to_a_download(firefox, story, home):
    with viewer_in_thread() as url:
        firefox.get(url)
        firefox.showing("main a", "Fix login").click()
        replay_find_and_switch_theme(firefox)
        firefox.showing(".tabs a", "Analysis").click()
        firefox.showing(".tiles", "2\ntool calls")
        firefox.showing("#search").send_keys("needle", Keys.ENTER)
        firefox.showing(".hits li a", "A last Needle").click()
        firefox.showing(".message.current", "A last Needle")
        firefox.showing("#open-export").click()
        firefox.showing("#download").click()
        saved = home / f"fix-login-{story.id}.html"
        firefox.wait_for(lambda: saved.exists() and saved.read_text().endswith("</html>"))
