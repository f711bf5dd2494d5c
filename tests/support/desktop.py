"""A desktop for one account: a message bus of its own, a notification server, and a browser."""

import contextlib
import socket
import subprocess
import threading
from dataclasses import dataclass
from xml.etree import ElementTree

from jeepney import DBusAddress, HeaderFields, MessageType, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import DBusConnection

from . import wait_until

NAME = "org.freedesktop.Notifications"
SERVER = DBusAddress("/org/freedesktop/Notifications", NAME, NAME)
# It names no services, so it can start none of the machine's. It takes anonymous clients, since an
# account's user has no name.
BUS = """<busconfig>
  <listen>unix:path={socket}</listen>
  <auth>ANONYMOUS</auth><allow_anonymous/>
  <policy context="default">
    <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>"""
# Like a real one, it stays in the list of processes with its arguments.
BROWSER = '#!/bin/sh\necho "$@" >> ~/opened\nsleep 170\n'


@dataclass
class Notification:
    number: int
    title: str
    markup: str
    actions: list[str]
    is_open: bool = True

    @property
    def body(self):
        """What the person reads, if it holds no element."""
        parsed = ElementTree.fromstring(f"<p>{self.markup}</p>")
        assert len(parsed) == 0, self.markup
        return parsed.text.replace("\u2060", "")


class Desktop(contextlib.ExitStack):
    """The account's programs reach it through the real `notify-send`."""

    def __init__(self, account):
        super().__init__()
        self.account, self.shown, self.was_called = account, [], False
        #: Cleared, the server stops answering.
        self.is_awake = threading.Event()
        self.is_awake.set()
        settings = account.write(account.root / "bus.xml", BUS.format(socket=account.root / "bus"))
        command = ["dbus-daemon", "--config-file", settings, "--print-address"]
        bus = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(bus.kill)
        address = bus.stdout.readline().strip()
        stream = self.enter_context(socket.socket(socket.AF_UNIX))
        stream.connect(str(account.root / "bus"))
        stream.sendall(b"\0AUTH ANONYMOUS 74\r\n")
        assert stream.recv(256).startswith(b"OK")
        stream.sendall(b"BEGIN\r\n")
        self.connection = DBusConnection(stream)
        self.connection.send_and_get_reply(message_bus.RequestName(NAME))
        threading.Thread(target=self._serve, daemon=True).start()
        self.callback(self.is_awake.set)
        account.env["DBUS_SESSION_BUS_ADDRESS"] = address
        account.env["BROWSER"] = str(account.write(account.bin / "browser", BROWSER, 0o755))

    def notification(self, number=1):
        wait_until(lambda: len(self.shown) >= number)
        return self.shown[number - 1]

    def click(self, notification):
        """Returns what the browser is then given."""
        assert "default" in notification.actions
        self.connection.send(
            new_signal(SERVER, "ActionInvoked", "us", (notification.number, "default"))
        )
        return self.opened()

    def opened(self):
        return wait_until(lambda: self.account.read("~/opened")).strip()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                message = self.connection.receive()
                if message.header.message_type == MessageType.method_call:
                    self.was_called = True
                    self.is_awake.wait()
                    reply = self._answer(message.header.fields[HeaderFields.member], message.body)
                    self.connection.send(new_method_return(message, *reply))

    def _answer(self, method, body):
        match method:
            case "GetServerInformation":
                return "ssss", ("stand-in", "tests", "1", "1.2")
            case "GetCapabilities":
                return "as", (["actions", "body", "body-markup"],)
            case "Notify":
                self.shown.append(Notification(len(self.shown) + 1, *body[3:6]))
                return "u", (len(self.shown),)
            case "CloseNotification":
                self.shown[body[0] - 1].is_open = False
                self.connection.send(new_signal(SERVER, "NotificationClosed", "uu", (body[0], 3)))
        return ()
