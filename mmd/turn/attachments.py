"""Images as hooks see them: their type and size, and never their bytes."""

from mmd.hooks.chain import Verdict
from mmd.messages import Image, Json


def attachments_field(images: tuple[Image, ...], name: str = "attachments") -> Json:
    """Return a field that describes the images. It is absent if there is no image."""
    described = [{"mimeType": image.mime_type, "bytes": len(image.data)} for image in images]
    return {name: described} if images else {}


def kept_images(verdict: Verdict, images: tuple[Image, ...]) -> tuple[Image, ...]:
    """Return the images, unless a hook has dropped them."""
    return images if verdict.payload.get("attachments") else ()
