"""What a person does in the dashboard's inbox. Sign the `phone` fixture in with `support.browser.enter` first."""

from playwright.sync_api import expect


def open_thread(page, text):
    """Goes from the list into the thread whose row has this text."""
    page.locator(".threads .entry", has_text=text).click()
    expect(page.locator(".thread h2")).to_be_visible()


def settled(question):
    """Waits until a question's buttons, which ignore taps just after they have appeared or moved, take them."""
    question.evaluate(
        """async (element) => {
            await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
            // A redraw during one animation may start another.
            for (let left = 20; left && element.getAnimations().length; left--) {
                await Promise.all(element.getAnimations().map((each) => each.finished));
            }
        }"""
    )
    return question


def tap_choice(page, choice):
    """Taps a choice of the last open question in the thread that is shown."""
    settled(page.locator(".asking").last).get_by_role("button", name=choice, exact=True).tap()


def await_sent(page):
    """Waits until the box has heard that its text is stored. The thread may show that text sooner."""
    expect(page.get_by_role("textbox", name="Message")).to_have_value("")


def write(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.get_by_role("button", name="Send", exact=True).click()
