"""An RTSP camera on the loopback: H.264 over TCP, as in RFC 2326 and RFC 6184."""

import re
import socket
import struct
from contextlib import suppress
from fractions import Fraction
from itertools import count
from threading import Event, Thread

import av

SDP = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
RATE_HZ = 50


class RtspCamera:
    """Shows one small picture. It is there between `start` and `stop`, always on the same port."""

    def __init__(self, picture):
        self.port, self._picture, self.skip, self.frozen = 0, picture, range(0), False

    def start(self):
        self._listener, self._stopped = socket.create_server(("127.0.0.1", self.port)), Event()
        self.port = self._listener.getsockname()[1]
        self._thread = Thread(target=self._serve)
        self._thread.start()

    def stop(self):
        if not self._stopped.is_set():
            self._stopped.set()
            self._listener.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            self._listener.close()

    def _serve(self):
        while not self._stopped.is_set():
            with suppress(OSError), self._listener.accept()[0] as link:
                self._talk(link)

    def _talk(self, link):
        while request := link.recv(4096).decode():
            method, number = request.split()[0], re.search(r"CSeq: \d+", request)[0]
            body = SDP * (method == "DESCRIBE")
            link.sendall(
                f"RTSP/1.0 200 OK\r\n{number}\r\nSession: 1\r\nContent-Length: {len(body)}\r\n"
                f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n{body}".encode()
            )
            if method == "PLAY":
                return self._play(link)
        return None

    def _play(self, link):
        coder, numbers = av.CodecContext.create("libx264", "w"), count()
        coder.height, coder.width = self._picture.shape[:2]
        coder.pix_fmt, coder.time_base = "yuv420p", Fraction(1, RATE_HZ)
        coder.gop_size, coder.options = 1, {"tune": "zerolatency", "threads": "1"}
        for index in count():
            if self._stopped.wait(1 / RATE_HZ):
                return
            if self.frozen:
                continue
            picture = av.VideoFrame.from_ndarray(self._picture, "rgb24")
            picture.pts = index
            units = re.split(b"\0?\0\0\1", bytes(coder.encode(picture)[0]))[1:]
            for unit in units if index not in self.skip else ():
                kind, ticks = 96 | 128 * (unit is units[-1]), index * 90_000 // RATE_HZ
                packet = struct.pack(">BBHII", 128, kind, next(numbers), ticks, 1) + unit
                link.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
