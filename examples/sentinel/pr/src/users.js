export function addUserRoutes(app, db) {
  app.get("/users", async (req, res) => {
    const found = await db.query("SELECT id, name FROM users WHERE name = '" + req.query.name + "'");
    res.json(found.rows);
  });
}
