"""A made-up shop, in each of the ways that logs write its pages. It needs no data."""

import envharness as eh

TEMPLATE = (
    "Find me non slip, easy clean bath mats with color: red, and size: small, "
    "and price lower than 30.00 dollars"
)
SENTENCE = "i need a small red bath mat that is non slip, and price lower than 30.00 dollars"
MAT, DEAR, BLUE, SOAP = "B000000001", "B000000002", "B000000003", "B000000004"
SIZES = ["small", "large"]
PRODUCTS = {
    MAT: ("Non Slip Bath Mat, Easy to Clean", "$19.99", {"color": ["red", "blue"], "size": SIZES}),
    DEAR: (
        "Non Slip Easy Clean Bath Mat Deluxe",
        "$35.0 to $50.0",
        {"color": ["red"], "size": SIZES},
    ),
    BLUE: ("Non Slip Easy Clean Bath Mat", "$9.5", {"color": ["blue"], "size": SIZES}),
    SOAP: ("Small Red Soap Dish", "$5.0", {}),
}
STYLES = ("text", "quoted", "text_rich", "react")


class Button(str):
    pass


def written(style, instruction, parts):
    """A part is a text, a Button, or the name and the values of an option."""
    if style != "quoted" and (style != "react" or parts == [Button("Search")]):
        parts = ["Instruction:", instruction, *parts]
    if parts[-1] == "Search":
        parts = ["WebShop", *parts]
    lines = []
    for part in parts:
        if isinstance(part, tuple) and style == "react":
            lines.append(f"{part[0]} [{']['.join(part[1])}]")
        else:
            lines += [part[0], *map(Button, part[1])] if isinstance(part, tuple) else [part]
    if style in ("text", "quoted"):
        return " [SEP] ".join(f"'{line}'" if style == "quoted" else line for line in lines)
    mark = "[{}] " if style == "react" else "[button] {} [button_]"
    return "\n".join(mark.format(line) if isinstance(line, Button) else line for line in lines)


def search_page(style="text", instruction=TEMPLATE):
    return written("text" if style == "quoted" else style, instruction, [Button("Search")])


def results_page(style="text", instruction=TEMPLATE):
    parts = [Button("Back to Search"), "Page 1 (Total results: 4)", Button("Next >")]
    for asin, (title, price, _) in PRODUCTS.items():
        parts += [Button(asin), title, price]
    return written(style, instruction, parts)


def product_page(asin, style="text", instruction=TEMPLATE):
    title, price, options = PRODUCTS[asin]
    parts = [Button("Back to Search"), Button("< Prev"), *options.items(), title, f"Price: {price}"]
    buttons = map(Button, ("Description", "Features", "Reviews", "Buy Now"))
    return written(style, instruction, [*parts, "Rating: N.A.", *buttons])


def logged(*clicks, style="text", instruction=TEMPLATE):
    """An episode that searches and then clicks. A click that starts with ! is refused."""
    page, asin = results_page(style, instruction), None
    turns = [eh.Turn(action="search[bath mat]", observation=eh.Observation(text=page))]
    for target in clicks:
        is_on_details = "Rating" not in page and asin
        if target in PRODUCTS or (target == "< Prev" and is_on_details):
            asin = target if target in PRODUCTS else asin
            reply = page = product_page(asin, style, instruction)
        elif target == "< Prev":
            reply, page, asin = *[results_page(style, instruction)] * 2, None
        elif target == "Features":
            parts = [Button("Back to Search"), Button("< Prev"), "Dries fast."]
            reply = page = written(style, instruction, parts)
        elif target == "Buy Now":
            reply = "Your score (min 0.0, max 1.0): 0.5"
        elif style == "react":
            reply = "Invalid action!" if target[0] == "!" else f"You have clicked {target}."
        else:
            reply = page
        turns.append(
            eh.Turn(
                action=f"click[{target.removeprefix('!')}]",
                observation=eh.Observation(text=reply),
                refused=target[0] == "!",
            )
        )
    first = eh.Observation(text=search_page(style, instruction))
    return eh.Episode(id="logged", first=first, turns=turns)
