"""The viewer and the API's page. Their libraries come from pip, so neither needs the internet."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

# Windows takes media types from its registry, where `.js` is often plain text.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".png": "image/png", ".svg": "image/svg+xml"}
_VIEWER_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"
# In a frame, another site could trick a reviewer into pressing a page's keys and buttons.
_NO_FRAMES = "frame-ancestors 'none'"


def page_routes(*, writable: bool) -> APIRouter:
    """Every link is relative, so that the pages work behind any path prefix."""
    router = APIRouter(include_in_schema=False)
    policy = f"{_VIEWER_POLICY}; {_NO_FRAMES}" if writable else _VIEWER_POLICY
    home = Path(__file__).parent
    leaflet = Path(str(files("xstatic.pkg.leaflet"))) / "data"
    swagger = Path(str(files("fastapi_swagger"))) / "resources"
    assets = {
        path.name: path
        for folder in (leaflet, swagger, home / "static")
        for path in folder.iterdir()
        if path.suffix in _MEDIA_TYPES
    }

    @router.get("/")
    async def viewer() -> FileResponse:
        headers = {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}
        return FileResponse(home / "templates" / "viewer.html", media_type="text/html", headers=headers)

    @router.get("/docs")
    async def docs() -> HTMLResponse:
        page = get_swagger_ui_html(
            openapi_url="openapi.json",
            title="mapgen API",
            swagger_js_url="static/swagger-ui-bundle.js",
            swagger_css_url="static/swagger-ui.css",
            swagger_favicon_url="static/icon.svg",
            swagger_ui_parameters={"validatorUrl": None},
        )
        if writable:
            page.headers["Content-Security-Policy"] = _NO_FRAMES
        return page

    @router.get("/static/{name}")
    async def asset(name: str) -> FileResponse:
        if name not in assets:
            raise HTTPException(404)
        path = assets[name]
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers={"Cache-Control": "no-cache"})

    return router
