"""Read five pages with RapidOCR. Nothing here knows of ortpolicy: `pip install rapidocr` is all it needs."""

from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

ocr = RapidOCR(params={"Global.log_level": "error"})
for number in range(1, 6):
    page = Image.new("RGB", (900, 700), "white")
    text = f"Invoice {number}\nPlease pay within thirty days\nThank you for your order"
    ImageDraw.Draw(page).multiline_text((30, 30), text, "black", ImageFont.load_default(28), spacing=24)
    print(*ocr(page).txts, sep=" / ")
