export function addSearchRoutes(app, db) {
  app.get("/search", async (req, res) => {
    const { sort = "name" } = req.query;
    const found = await db.query(`SELECT id FROM products WHERE name ILIKE $1 ORDER BY ${sort}`, [
      `%${req.query.q}%`,
    ]);
    res.send(`<h1>${found.rowCount} results for ${req.query.q}</h1>`);
  });
}
