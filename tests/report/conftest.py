import pytest


@pytest.fixture
def open_page(browser):
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert troubles == []


@pytest.fixture
def report(open_page):
    def write(project, *arguments):
        result = project.cli("report", *arguments, "-o", project.path / "report.html")
        assert result.code == 0, result.err
        return open_page(project.path / "report.html")

    return write
