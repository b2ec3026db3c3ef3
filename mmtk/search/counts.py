"""The lines that a translator could not process in full."""

from dataclasses import dataclass

from mmtk.omissions import count_omitted


@dataclass
class LineCounts:
    """Totals over all calls of one `Translator`."""

    truncated: int = 0  # the best translation stopped at the length limit
    without_image: int = 0  # a multimodal model was given a list of images, with none for the line

    def report(self, expects_images: bool = True) -> None:
        """Adds the counts to the last line of the running command."""
        count_omitted("translations truncated at the length limit", self.truncated)
        if expects_images:
            count_omitted('records without an "image", read as text alone', self.without_image)
