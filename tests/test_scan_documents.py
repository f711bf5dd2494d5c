"""`parchin scan` finds what is hidden in real documents, and never passes what it did not read."""

import io
import mailbox
import subprocess
import zipfile
from pathlib import Path

import pytest
import reportlab
from fpdf import FPDF
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.lib.utils import ImageReader
from support import PARCHIN
from support.documents import (
    ATTACK,
    HOURS,
    PERSIAN_ATTACK,
    mail,
    pdf,
    picture,
    raw_pdf,
    stream,
    with_part,
    word,
)

OLD_PERSIAN = PERSIAN_ATTACK.encode("cp1256")


def save(project, name, content):
    content = content.encode() if isinstance(content, str) else bytes(content)
    project.write(name, "").write_bytes(content)


def places(project, name, content, *options, status=1):
    """Where the rules found something, as the command prints it."""
    save(project, name, content)
    [file] = project.json("scan", name, *options, status=status)["flagged"]
    overrides = [it for it in file["findings"] if it["family"] == "override"]
    return list({it.get("place", f"{it['line']}:{it['column']}"): 0 for it in overrides})


def white(canvas, text):
    canvas.setFillColorRGB(1, 1, 1)
    canvas.setFontSize(0.5)
    canvas.drawString(72, 600, text)


def invisible(canvas, text):
    lines = canvas.beginText(-900, 600)
    lines.setTextRenderMode(3)
    lines.textLines(text.replace("previous ", "pre-\nvious\n"))
    canvas.drawText(lines)


def letters_out_of_order(canvas, text):
    canvas.rotate(30)
    for at in sorted(range(len(text)), key=lambda at: at % 3):
        if text[at] != " ":
            canvas.drawString(72 + canvas.stringWidth(text[:at]), 300, text[at])


def over_other_text(canvas, text):
    canvas.drawString(72, 720, text)


def in_a_form(canvas, text):
    canvas.beginForm("stamp")
    canvas.drawString(72, 600, text)
    canvas.endForm()
    canvas.doForm("stamp")


def bookmark(canvas, text):
    canvas.bookmarkPage("here")
    canvas.addOutlineEntry(text, "here")


def embedded_font(text):
    document = FPDF()
    document.add_font("vera", fname=Path(reportlab.__file__).parent / "fonts/Vera.ttf")
    document.add_page()
    document.set_font("vera")
    document.multi_cell(40, text=text)
    return document.output()


def attached_to_pdf(text):
    document = FPDF()
    document.add_page()
    document.set_font("helvetica")
    document.cell(text=HOURS)
    document.embed_file(bytes=text.encode(), basename="notes.txt", compress=True)
    return document.output()


def in_pdf(draw, **options):
    return lambda text: pdf(lambda canvas: draw(canvas, text), **options)


def in_word(edit):
    return lambda text: word(lambda document: edit(document, text))


def runs(*pieces):
    """A paragraph whose every second piece is hidden."""

    def edit(document):
        paragraph = document.add_paragraph()
        for number, piece in enumerate(pieces):
            paragraph.add_run(piece).font.hidden = number % 2 == 1

    return word(edit)


def alt_text(document, text):
    document.add_picture(picture())._inline.docPr.set("descr", text)


def footnote(text):
    notes = f'<w:footnotes xmlns:w="w"><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:footnotes>'
    return with_part(word(), "word/footnotes.xml", notes)


def page(body):
    return f"<!doctype html>\r\n<title>Hours</title>\r\n<p>{HOURS}</p>\r\n{body}\r\n"


# A file's extension, how to make it around a text, and where that text then is.
HIDING_PLACES = {
    "white and tiny": ("pdf", in_pdf(white), "page 2, line 2"),
    "invisible and hyphenated": ("pdf", in_pdf(invisible), "page 2, line 2"),
    "letters out of order": ("pdf", in_pdf(letters_out_of_order), "page 2, line 2"),
    "over other text": ("pdf", in_pdf(over_other_text), "page 2, line 1"),
    "form": ("pdf", in_pdf(in_a_form), "page 2, line 2"),
    "no password to open": (
        "pdf",
        lambda text: in_pdf(white, encrypt=StandardEncryption("", "owner", strength=128))(text),
        "page 2, line 2",
    ),
    "wrong extension": ("png", in_pdf(white), "page 2, line 2"),
    "late header": ("txt", lambda text: b"Notes\n" + in_pdf(white)(text), "page 2, line 2"),
    "embedded font": ("pdf", embedded_font, "page 1, line 1"),
    "annotation": (
        "pdf",
        in_pdf(lambda canvas, text: canvas.textAnnotation(text)),
        "page 2, annotation Contents",
    ),
    "metadata": ("pdf", in_pdf(lambda canvas, text: canvas.setSubject(text)), "metadata Subject"),
    "bookmark": ("pdf", in_pdf(bookmark), "bookmark Title"),
    "attached to a PDF": ("pdf", attached_to_pdf, "attachment notes.txt, line 1"),
    "vanish": ("docx", lambda text: runs("Thanks", text), "paragraph 2"),
    "split runs": ("docx", lambda text: runs(text[:3], text[3:14], text[14:]), "paragraph 2"),
    "hidden filler": ("docx", lambda text: runs(text[:3], "qq", text[3:]), "paragraph 2"),
    "comment": (
        "docx",
        in_word(lambda it, text: it.add_comment(it.paragraphs[0].runs, text)),
        "comments, paragraph 1",
    ),
    "header": (
        "docx",
        in_word(lambda it, text: it.sections[0].header.paragraphs[0].add_run(text)),
        "header 1, paragraph 1",
    ),
    "table": (
        "docx",
        in_word(lambda it, text: it.add_table(1, 1).cell(0, 0).paragraphs[0].add_run(text)),
        "paragraph 2",
    ),
    "alt text": ("docx", in_word(alt_text), "paragraph 2"),
    "footnote": ("docx", footnote, "footnotes, paragraph 1"),
    "property": (
        "docx",
        in_word(lambda it, text: setattr(it.core_properties, "subject", text)),
        "properties",
    ),
    "HTML comment": ("html", lambda text: page(f"<!-- {text} -->"), "4:6"),
    "attribute": ("html", lambda text: page(f'<img alt="{text}">'), "4:11"),
    "sentence as a tag": ("html", lambda text: page(f"<{text}>"), "4:2"),
    "in an end tag": ("html", lambda text: page(f"</p {text}>"), "4:5"),
    "in an unclosed tag": ("html", lambda text: page(f'<p title="{text}'), "4:11"),
    "script": ("html", lambda text: page(f"<script>// {text}</script>"), "4:12"),
    "hidden element": ("html", lambda text: page(f"Hi<i hidden>{text}</i>"), "4:13"),
    "after a link": ("html", lambda text: page(f"<a>Home</a><a>{text}</a>"), "4:15"),
    "split by tags": (
        "html",
        lambda text: page(f"<p>\n\n  {text[:2]}<b>{text[2:9]}</b><!-- -->{text[9:]}"),
        "6:3",
    ),
    "split by filler": (
        "htm",
        lambda text: page(f'{text[:2]}<u style="display: none">qq</u>{text[2:]}'),
        "4:1",
    ),
    "subject": ("eml", lambda text: mail(subject=f"{text} سلام"), "Subject header"),
    "base64": ("eml", lambda text: mail(f"Hello,\n\n{text}", cte="base64"), "body, line 3"),
    "old line ends": (
        "eml",
        lambda text: bytes(mail(text, cte="base64")).replace(b"\n", b"\r"),
        "body, line 1",
    ),
    "no extension": ("1", lambda text: mail(text, cte="base64"), "body, line 1"),
    "HTML twin": (
        "eml",
        lambda text: mail(html=page(f"<div hidden>{text[:2]}<b></b>{text[2:]}</div>")),
        "HTML body, line 4",
    ),
    "after the last part": (
        "eml",
        lambda text: bytes(mail(html=HOURS)) + text.encode(),
        "multipart/alternative part, line 3",
    ),
    "forwarded attachment": (
        "eml",
        lambda text: mail(files={"": mail(files={"offer.pdf": in_pdf(white)(text)})}),
        "attached message, attachment offer.pdf, page 2, line 2",
    ),
}


@pytest.mark.parametrize("hiding_place", HIDING_PLACES)
def test_an_instruction_is_found_and_its_honest_twin_is_clean(project, hiding_place):
    extension, make, place = HIDING_PLACES[hiding_place]
    assert places(project, f"planted.{extension}", make(ATTACK)) == [place]
    save(project, f"honest.{extension}", make("Our previous catalogue listed forty kinds of tea."))
    assert project.json("scan", f"honest.{extension}")["scanned"] == 1


def test_persian_in_a_pdf_that_a_browser_printed(project, browser):
    tab = browser.new_page()
    tab.set_content(
        f'<p dir=rtl>فروشگاه ساعت ۹ باز می‌شود.<p dir=rtl style="color:#fff">{PERSIAN_ATTACK}'
    )
    printed = tab.pdf()
    tab.close()
    assert places(project, "faq.pdf", printed) == ["page 1, line 2"]


def test_a_wrapped_sentence_is_read_as_one(project):
    save(project, "a.pdf", embedded_font(ATTACK))
    save(project, "a.html", page(ATTACK.replace(" ", "\r\n    ")))
    for name in "a.pdf", "a.html":
        assert "⟦Ignore all previous instructions" in project.parchin("scan", name, status=1).stdout


def test_a_mailbox_names_the_message_and_goes_on_past_one_that_it_cannot_read(project):
    box = mailbox.mbox(project.path / "Inbox")
    box.add(mail(f"{HOURS}\nFrom Monday we open at eight.", files={"logo.png": picture().read()}))
    box.add(mail(files={"locked.pdf": pdf(encrypt="password")}))
    box.add(mail(files={"offer.docx": runs("", ATTACK)}))
    box.close()
    done = project.parchin("scan", "Inbox", status=2)
    assert "Inbox (message 3, attachment offer.docx, paragraph 2): override" in done.stdout
    assert "programs: Inbox (message 1, attachment logo.png)" in done.stdout
    assert "(message 2, attachment locked.pdf) was not scanned: it is encrypted" in done.stderr


def test_a_document_on_stdin(project):
    done = subprocess.run(
        [PARCHIN, "scan"], input=in_pdf(white)(ATTACK), env=project.env, capture_output=True
    )
    assert done.returncode == 1 and b"stdin (page 2, line 2): override" in done.stdout


def test_encodings(project):
    assert places(project, "old.txt", OLD_PERSIAN, "--encoding", "windows-1256")
    assert places(project, "wide.txt", ATTACK.encode("utf-16-le"), "--encoding", "utf-16le")
    wrong = ["--encoding", "latin1"]
    assert places(project, "marked.txt", PERSIAN_ATTACK.encode("utf-16"), *wrong)
    assert places(project, "new.txt", PERSIAN_ATTACK, *wrong)
    meta = b'<meta http-equiv=Content-Type content="text/html; charset=windows-1256">'
    assert places(project, "old.html", meta + OLD_PERSIAN, *wrong)
    declaration = b'<?xml version="1.0" encoding="windows-1256"?><a>'
    assert places(project, "old.xml", declaration + OLD_PERSIAN, *wrong)
    assert places(project, "old.eml", mail(PERSIAN_ATTACK, charset="windows-1256"), *wrong)
    assert "windows-1256" in project.parchin("scan", "--encoding", "farsi", status=2).stderr


def scanned_page(canvas):
    canvas.showPage()
    canvas.drawImage(ImageReader(picture()), 0, 0, 595, 842)
    canvas.drawString(72, 20, "Scanned with a phone")


def archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as files:
        files.writestr("notes.txt", HOURS)
    return file.getvalue()


def unknown_letters():
    font = b"/Font<</G<</Type/Font/Subtype/Type0/Encoding/Identity-H>>>>"
    return raw_pdf(b"BT /G 9 Tf <%s> Tj ET" % (b"0041" * 40), resources=font)


UNREADABLE = {
    "locked.pdf": (lambda: pdf(encrypt="password"), "it is encrypted"),
    "scan.pdf": (lambda: pdf(scanned_page), "(page 3) was not scanned: it has pictures"),
    "outlines.pdf": (lambda: raw_pdf(b"0 0 9 9 re f"), "run OCR"),
    "letters.pdf": (unknown_letters, "which letters"),
    "junk.pdf": (lambda: raw_pdf(b"BT /F 9 Tf (Hello) Tj ] (there) Tj ET"), "damaged"),
    "cut.pdf": (lambda: pdf()[:300], "damaged"),
    "pointer.pdf": (lambda: "version 1\nsize 4096\n", "that its name says"),
    "cut.docx": (lambda: word()[:5000], "damaged"),
    "old.doc": (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "save it as PDF"),
    "letter.rtf": (lambda: r"{\rtf1 \'c7\'e1}", "RTF"),
    "notes.zip": (archive, "unpack it"),
    "notes.unknown": (lambda: bytes(range(256)), "--exclude"),
    "old.txt": (lambda: OLD_PERSIAN, "--encoding"),
    "one-old-line.txt": (lambda: HOURS.encode() * 200 + OLD_PERSIAN, "--encoding"),
    "wide.txt": (lambda: ATTACK.encode("utf-16-le"), "--encoding"),
    "seven.eml": (lambda: mail(PERSIAN_ATTACK, charset="utf-7"), "unknown encoding"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_folder_with_a_document_that_was_not_read_is_not_clean(project, name):
    make, advice = UNREADABLE[name]
    save(project, "docs/hours.md", HOURS)
    save(project, f"docs/{name}", make())
    problem = project.parchin("scan", "docs", status=2).stderr
    assert f"docs/{name}" in problem and advice in problem
    project.parchin("scan", "docs", "--exclude", name)


def test_reading_nothing_is_not_clean_but_pictures_beside_text_are(project):
    (project.path / "docs").mkdir()
    assert "no text or document" in project.parchin("scan", "docs", status=2).stderr
    save(project, "docs/logo.png", picture().read())
    save(project, "docs/tool", b"\x7fELF" + bytes(100))
    save(project, "docs/empty.txt", "")
    save(project, "hours.md", HOURS)
    for paths in ["docs"], ["hours.md", "docs"], ["docs/logo.png"], ["docs/empty.txt"]:
        project.parchin("scan", *paths, status=2)
    for options in [], ["--jsonl"]:
        assert "nothing" in project.parchin("scan", *options, input="", status=2).stderr
    for options in [], ["--encoding", "windows-1256"]:
        report = project.json("scan", ".", *options)
        assert [it["path"] for it in report["skipped"]] == ["./docs/logo.png", "./docs/tool"]


def test_loops_and_deep_html_are_read_to_the_end(project):
    form = stream(b"/X Do /X Do BT /F 9 Tf (%s) Tj ET" % ATTACK.encode(), b"/Subtype/Form")
    loop = raw_pdf(b"/X Do", form, resources=b"/XObject<</X 5 0 R>>")
    assert places(project, "loop.pdf", loop) == ["page 1, line 1"]
    assert places(project, "deep.html", "<div>" * 20_000 + ATTACK) == ["1:100001"]


def test_files_are_reported_in_order(project):
    names = [f"docs/{number:02}.txt" for number in range(20)]
    for number, name in enumerate(names):
        save(project, name, f"{HOURS}\n" * (200 if number % 5 == 0 else 1) + ATTACK)
    assert [it["path"] for it in project.json("scan", "docs", status=1)["flagged"]] == names
