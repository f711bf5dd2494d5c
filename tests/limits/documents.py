"""The limits on the documents that `parchin scan` reads."""

from support.documents import mail, raw_pdf, stream, with_part, word
from support.limits import trial


def scan(door, name, content):
    door.project.write(name, "").write_bytes(bytes(content))
    return door.run("scan", name)


@trial("What a scanned document or message unpacks to")
def _(door, most):
    bomb = b" " * (most + 1)
    assert f"over {most >> 20} MB" in scan(door, "a.docx", with_part(word(), "word/a.xml", bomb))
    assert f"over {most >> 20} MB" in scan(door, "a.pdf", raw_pdf(bomb))


@trial("A PDF's packed objects")
def _(door, most):
    half = stream(b"9 0 null" + b" " * (most // 2), b"/Type/ObjStm/N 1/First 4")
    assert f"over {most >> 20} MB" in scan(door, "a.pdf", raw_pdf(b"", half, half))


@trial("Text on a PDF's page")
def _(door, most):
    assert f"over {most} " in scan(door, "a.pdf", raw_pdf(b"BT (%s) Tj ET" % (b"a" * (most + 1))))


@trial("Levels of attachments")
def _(door, most):
    message = mail()
    for _ in range(most):
        message = mail(files={"": message})
    assert f"over {most} levels" in scan(door, "a.eml", message)


@trial("Levels of a document's XML or drawings")
def _(door, most):
    deep = with_part(word(), "word/a.xml", "<a>" * (most + 1) + "</a>" * (most + 1))
    assert f"over {most} levels" in scan(door, "a.docx", deep)
    entries = b"/Subtype/Form/Resources<</XObject<</X %d 0 R>>>>"
    forms = [stream(b"/X Do", entries % (number + 6)) for number in range(most + 1)]
    deep = raw_pdf(b"/X Do", *forms, resources=b"/XObject<</X 5 0 R>>")
    assert f"over {most} levels" in scan(door, "a.pdf", deep)
