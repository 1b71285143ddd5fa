"""The page of `diff` and `report`, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest

from fleet_support import BOOST, ODD_AS_SHOWN, host, odd_fleet, report, run, small_fleet
from ortpolicy.fleet import grid
from support import gpu, model_data, variant, write


@pytest.fixture(scope="module")
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs `chromium` and `chromedriver` on PATH (Debian: chromium, chromium-driver)")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in ("--headless", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    if os.environ.get("CI") or (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument("--no-sandbox")  # Chromium does not start with one as root, or in a container
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, width=1200):
        self.browser.set_window_size(width, 800)
        self.browser.get(Path("out/d.html").absolute().as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        return [" ".join(element.text.split()) for element in self.all(selector)]

    def press(self, *names):
        from selenium.webdriver import Keys

        for name in names:
            self.browser.switch_to.active_element.send_keys(getattr(Keys, name))
        return self.browser.switch_to.active_element.accessible_name


@pytest.fixture
def shown(chromium):
    yield Page(chromium)
    assert chromium.get_log("browser") == []  # no error, and nothing that the page's own policy refused


def test_the_grid_is_coloured_by_ep_and_marks_changes_without_colour(shown):
    small_fleet()
    shown.open()
    assert shown.texts("th") == ["Hardware", "chat", "vision", "gfx1150, Linux 1 host", "sm_89, Linux 1 host"]
    assert shown.texts("td") == ["▼CPU was AMDGPU", "AMDGPU GPU", *["CUDA GPU"] * 2]
    cpu, amd, cuda, cuda_too = (
        cell.value_of_css_property("background-color") for cell in shown.all("td button")
    )
    assert (len({cpu, amd, cuda}), cuda_too) == (3, cuda)
    assert shown.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_the_keyboard_reaches_each_cell_and_its_explanation(shown):
    small_fleet()
    shown.open()
    shown.all("#only-changes")[0].send_keys("")
    assert shown.press("TAB") == "chat on gfx1150, Linux: 1 host, AMDGPU to CPU, denied by rule hang"
    assert shown.press("RIGHT", "RIGHT", "DOWN").startswith("vision on sm_89, Linux: 1 host, no change: CUDA")
    shown.press("HOME", "UP", "UP", "ENTER")
    before, after = shown.texts("dialog pre")
    assert before.startswith("chat -> AMDGPU on gpu:0")
    assert "denied by `hang` (new.yaml:1): it hangs" in after
    assert shown.press("ESCAPE").startswith("chat on gfx1150")


def test_the_filter_narrows_the_grid_and_the_list(shown):
    small_fleet()
    shown.open()
    (field,) = shown.all("#filter")
    field.send_keys("cuda VIS")
    assert (shown.texts("td"), shown.texts("#changes li")) == (["CUDA GPU"], [])
    shown.all("#only-changes")[0].click()
    assert shown.texts("#shown") == ["Nothing matches."]
    field.clear()
    field.send_keys("hang")
    assert (shown.texts("td"), len(shown.all("#changes li"))) == (["▼CPU was AMDGPU"], 1)


@pytest.mark.slow
def test_names_stay_text_in_the_page_and_fit_a_narrow_window(shown):
    odd_fleet()
    shown.open(width=400)
    assert shown.texts("thead th") == ["Hardware", ODD_AS_SHOWN]
    assert shown.browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    shown.all("td button")[0].click()
    assert shown.texts("dialog h2") == [f"{ODD_AS_SHOWN} on {ODD_AS_SHOWN}, Linux"]
    assert shown.all("img") == []


def test_a_full_page_keeps_the_explanations_of_changes(shown, monkeypatch):
    monkeypatch.setattr(grid, "MOST_EXPLAINED", 1)
    small_fleet()
    shown.open()
    changed, unchanged, *_ = shown.all("td button")
    changed.click()
    assert len(shown.all("dialog pre")) == 2
    shown.press("ESCAPE")
    unchanged.click()
    assert shown.all("dialog pre") == []
    assert f"from {Path('hosts/amd.json')}" in shown.texts("dialog")[0]


def test_a_cell_shows_a_move_within_an_ep_and_for_which_context(shown):
    host("laptop", gpu(0, ["OpenVINO"], name="Arc"), BOOST)
    write("models/m.json", model_data(variant("fp16", device_type="gpu"), variant("int8")))
    rules = (
        "devices: [{id: r, when: {device.type: npu}, deny: no}]\ncatalog: {MyExecutionProvider: {vendor: us}}"
    )
    run("", rules, "--html", "out/d.html")
    shown.open()
    assert shown.texts("td") == ["→OpenVINO GPU, fp16 was NPU, if goal=efficiency"]
    assert shown.texts("#catalog li") == ["My is added", "My vendor: was not set, now us"]
    shown.all("td button")[0].click()
    assert len(shown.all("dialog pre")) == len(["before", "after", "with the default goal"])


def test_the_report_has_the_grid_and_a_table_that_the_filter_narrows(shown):
    small_fleet()
    report("--html", "out/d.html", "--by", "host.name")
    shown.open()
    assert shown.texts("#grid tbody th") == [
        "host.name=amd: gfx1150, Linux 1 host",
        "host.name=rtx: sm_89, Linux 1 host",
    ]
    assert (len(shown.all("#table tbody tr")), shown.all("#only-changes")[0].is_displayed()) == (4, False)
    shown.all("#filter")[0].send_keys("cuda vis")
    assert shown.texts("#table tbody tr") == ["rtx vision CUDA GPU sm_89 default 100 MiB 1 rtx"]
    shown.all("td button")[0].click()
    assert shown.texts("dialog pre")[0].startswith("vision -> CUDA on gpu:0")


@pytest.mark.slow
def test_names_stay_text_in_the_report(shown):
    odd_fleet()
    report("--html", "out/d.html", "--by", "host.name")
    shown.open(width=400)
    assert shown.texts("#table td").count(ODD_AS_SHOWN) == len(["host", "model", "device"])
    assert shown.browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert shown.all("img") == []
