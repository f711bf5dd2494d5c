const COLUMNS = ["id", "total", "placed_at"].join(", ");

export function addOrderRoutes(app, db) {
  app.get("/orders", async (req, res) => {
    const found = await db.query(`SELECT ${COLUMNS} FROM orders WHERE user_id = $1`, [req.user.id]);
    res.json(found.rows);
  });
}
