"""A client of mapgen's REST service."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtCore import QEventLoop, QUrl
from qgis.PyQt.QtNetwork import (
    QHostAddress,
    QHttpMultiPart,
    QNetworkAccessManager,
    QNetworkProxy,
    QNetworkProxyQuery,
    QNetworkReply,
    QNetworkRequest,
)

from .errors import PluginError

Json = dict[str, Any]

_TIMEOUT_MS = 60_000
_Attribute, _Events = QNetworkRequest.Attribute, QEventLoop.ProcessEventsFlag


class ServiceError(PluginError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Service:
    """Belongs to the thread that makes it. While it waits for a reply, that thread's events go on."""

    def __init__(self, address: str, token: str = "") -> None:
        self.address = address.strip().partition("#")[0].rstrip("/")  # the viewer's address ends in a view
        url = QUrl(self.address)
        if url.scheme() not in ("http", "https") or not url.host():
            raise PluginError(f"'{address}' is not a service's address, such as http://127.0.0.1:8000.")
        self._token = token
        # QGIS's own manager gives up after a minute, and would send loopback through the user's proxy.
        self._network = QNetworkAccessManager()
        self._network.setProxy(_proxy_for(url))

    def get(self, route: str, **query: object) -> Json:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        request = self._request(f"{route}?{given}" if given else route)
        request.setTransferTimeout(_TIMEOUT_MS)
        return self.wait(self._network.get(request))

    def post(self, route: str, body: Mapping[str, object]) -> Json:
        """Keys and clicks are held back meanwhile, so that nothing is edited while it is being stored."""
        return self.wait(
            self.send(route, body, timeout_ms=_TIMEOUT_MS), events=_Events.ExcludeUserInputEvents
        )

    def send(self, route: str, body: Mapping[str, object], *, timeout_ms: int = 0) -> QNetworkReply:
        request = self._request(route)
        request.setTransferTimeout(timeout_ms)
        request.setRawHeader(b"Content-Type", b"application/json")
        return self._network.post(request, json.dumps(body).encode())

    def upload(self, route: str, form: QHttpMultiPart) -> QNetworkReply:
        return self._network.post(self._request(route), form)

    def wait(self, reply: QNetworkReply, *, events: QEventLoop.ProcessEventsFlag = _Events.AllEvents) -> Json:
        if not reply.isFinished():
            loop = QEventLoop()
            reply.finished.connect(loop.quit)
            loop.exec(events)
        reply.deleteLater()
        status = reply.attribute(_Attribute.HttpStatusCodeAttribute)
        if not status or (status == 200 and reply.error() != QNetworkReply.NetworkError.NoError):
            raise ServiceError(f"No answer from {self.address}: {reply.errorString()}.")
        try:
            body = json.loads(bytes(reply.readAll()))
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise ServiceError(f"{self.address} does not answer as mapgen does (HTTP {status}).", status)
        if status == 401:
            raise ServiceError(
                f"{self.address} needs its token. Give it under Plugins > mapgen > Set Up, "
                "or set MAPGEN_TOKEN.",
                status,
            )
        if status != 200:
            raise ServiceError(str(body.get("detail", f"HTTP {status} from {self.address}.")), status)
        return body

    def abort(self) -> None:
        for reply in self._network.findChildren(QNetworkReply):
            reply.abort()

    def _request(self, route: str) -> QNetworkRequest:
        request = QNetworkRequest(QUrl.fromEncoded(QUrl(self.address).toEncoded() + f"/v1/{route}".encode()))
        # A redirect would carry the token elsewhere.
        request.setAttribute(
            _Attribute.RedirectPolicyAttribute, QNetworkRequest.RedirectPolicy.ManualRedirectPolicy
        )
        if self._token:
            request.setRawHeader(b"Authorization", f"Bearer {self._token}".encode())
        return request


def _proxy_for(url: QUrl) -> QNetworkProxy:
    if url.host() == "localhost" or QHostAddress(url.host()).isLoopback():
        return QNetworkProxy(QNetworkProxy.ProxyType.NoProxy)
    return QgsNetworkAccessManager.instance().proxyFactory().queryProxy(QNetworkProxyQuery(url))[0]
