"""Tests of regions, grades and several surveys on the page."""

import numpy as np
from page_support import (
    DESKTOP,
    ENGLISH_PHONE,
    FRUIT_COUNT,
    click_button,
    convert_to_page_point,
    create_survey,
    fetch_annotation_centers,
    fetch_state,
    get_field,
    upload_and_count,
    verify_layout,
    wait_for_editor,
)
from playwright.sync_api import expect
from serving import (
    create_canopy_jpeg,
    create_test_client,
    wait_until_counted,
)


def test_region_limits_the_count_until_it_is_cleared(server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(FRUIT_COUNT))
    expected_count = int((fetch_annotation_centers(server, file)[:, 0] < 200).sum())
    assert 0 < expected_count < FRUIT_COUNT
    page = open_page(f"{server.url}/#check", ENGLISH_PHONE)
    wait_for_editor(page)
    click_button(page, "Count only a part of the photo")
    for corner_xy in ([200, 1], [1, 299]):
        page.touchscreen.tap(*convert_to_page_point(page, np.array(corner_xy)))
    expect(page.locator(".count-summary")).to_contain_text(f"Model {expected_count} · added 0")
    assert sum(wait_until_counted(server.client)["files"][0]["stage_counts"]) == expected_count
    verify_layout(page, "region")
    click_button(page, "Count only a part of the photo")
    expect(page.locator(".total b")).to_have_text(str(FRUIT_COUNT))


def test_second_survey_reports_farm_dates_ripeness_and_grades(server, open_page):
    def enter_measurements(date, factor):
        page.get_by_label("Date of the photos").fill(date)
        page.get_by_role("link", name="Trees", exact=True).click()
        for number in (1, 2, 3):
            get_field(page, f"Tree {number}", "Hand count").fill(str(factor * (FRUIT_COUNT + number - 1)))
        get_field(page, "Whole orchard", "Bearing trees").fill("100")

    create_survey(server)
    page = open_page(server.url, DESKTOP)
    page.get_by_label("Farm's name").fill("Hill Farm")
    enter_measurements("2026-05-01", 4)
    page.get_by_role("link", name="Photos", exact=True).click()
    click_button(page, "New survey")
    expect(page.get_by_role("combobox", name="Survey")).to_have_value("2")
    expect(page.locator(".file-grid li")).to_have_count(0)
    for index in range(3):
        content = create_canopy_jpeg(FRUIT_COUNT + index, 10 + index)
        server.client.post("/work/photos", params={"name": f"{index + 1}/a.jpg", "survey": 2}, content=content)
    server.client.post("/work/assign/by-folders?survey=2")
    expect(page.locator(".badge")).to_have_text(["8", "9", "10"])
    verify_layout(page, "surveys")
    enter_measurements("2026-06-01", 3)
    page.get_by_label("Diameters of single fruit").fill("26 27 29 30 30 31 33 33 34 35")
    page.get_by_label("Grades").fill("Jumbo=32mm; Regular=28mm")
    page.get_by_label("Show the change").check()
    page.get_by_role("link", name="See the yield").click()
    report = page.frame_locator("iframe").locator("body")
    for text in ("Crop estimate: Hill Farm", "2026-05-01", "2026-06-01", "3,600", "2,700", "Jumbo", "Unripe"):
        expect(report).to_contain_text(text, ignore_case=True)
    verify_layout(page, "forecast")
    assert [tree["counted"] for tree in fetch_state(server)["trees"]] == [32, 36, 40]


def test_surveys_are_reopened_after_a_restart(tmp_path):
    with create_test_client(tmp_path) as client:
        client.post("/work/surveys").raise_for_status()
        client.put("/work/farm-name?survey=2", json={"text": "Hill"}).raise_for_status()
    with create_test_client(tmp_path) as client:
        assert [survey["farm_name"] for survey in client.get("/work").json()["surveys"]] == ["", "Hill"]
        assert client.get("/work?survey=3").status_code == 404
