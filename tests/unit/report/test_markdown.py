import lxml.html
from markdown_it import MarkdownIt

from rocm_matrix.report.summary import render_markdown
from rocm_matrix.util.text import one_line
from support.results import HOSTILE, cell, check, every_status, hostile, results


def rendered(found):
    return lxml.html.fromstring(MarkdownIt("commonmark").enable("table").render(render_markdown(found)))


def test_the_grid_is_a_table_of_release_and_target():
    table = rendered(every_status()).find(".//table")
    rows = [[" | ".join(place.itertext()) for place in row] for row in table.iter("tr")]
    assert rows[0] == ["ROCm", "Channel", "gfx942", "gfx1031", "gfx1100", "gfx1151"]
    assert [row[0] for row in rows[1:]] == ["10.2", "7.14", "7.2"]
    assert rows[3][2:] == ["🔹 resolved", "unavailable", "❗ error", "✅ passed | works: every use"]


def test_outside_text_stays_text():
    page = rendered(results(hostile()))
    assert not page.xpath("//script | //a | //em | //img")
    assert page.xpath("//td")[1].text_content() == f"stable {one_line(HOSTILE)}"
    assert f"cause: {one_line(HOSTILE)}" in page.text_content()
    assert all("<script>alert(1)</script> ]]>" in block.text_content() for block in page.iter("pre"))


def test_a_huge_run_fits_a_step_summary_and_says_what_it_left_out():
    def big(number):
        wrong = check(f"op[{number}]", status="failed", message=f"{number} " + "\u6f22" * 2000, output="<" * 3000)
        status = ("failed", "resolved", "skipped")[number % 3]
        return cell(status, build=f"b{number}" * 20, checks=(wrong,), reason=wrong.message, notes=(wrong.message,))

    text = render_markdown(results(*map(big, range(1500))))
    assert len(text.encode()) < 2**20
    assert "500 cells failed" in text
    assert text.count("Cut short") == 5
