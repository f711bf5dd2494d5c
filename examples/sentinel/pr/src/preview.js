export function addPreviewRoutes(app) {
  app.post("/preview", async (req, res) => {
    const { url } = req.body;
    const page = await (await fetch(url)).text();
    const title = page.match(/<title>(.*?)<\/title>/)?.[1] ?? "";
    res.json({ title });
  });
}
