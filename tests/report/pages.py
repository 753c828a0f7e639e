"""What a reader sees on a page."""

BROKEN_WORDS = """() => [...document.querySelectorAll('td, th span')].flatMap(cell =>
    [...(cell.firstChild?.data ?? '').matchAll(/[A-Za-z]{2,20}/g)].filter(word => {
        const range = new Range();
        range.setStart(cell.firstChild, word.index);
        range.setEnd(cell.firstChild, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(word => word[0]))"""
TOO_WIDE = (
    "selector => [...document.querySelectorAll(selector)].filter(one => one.scrollWidth > one.clientWidth + 1).length"
)
GREEN = """() => [...document.querySelectorAll('body *')].filter(one => {
    const style = getComputedStyle(one);
    return [style.color, style.backgroundColor, style.fill, style.stroke].some(colour => {
        const [red, green, blue] = (colour.match(/\\d+/g) ?? []).map(Number);
        return green > red + 5 && green > blue + 5;
    });
}).map(one => one.textContent)"""


def text(page, selector):
    return page.locator(selector).inner_text()


def section(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


def column(part, name):
    return part.locator(f'td[data-name="{name}"]').all_inner_texts()
