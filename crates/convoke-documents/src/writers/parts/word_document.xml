<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    xmlns:wp="http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing"
    xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"
    xmlns:pic="http://schemas.openxmlformats.org/drawingml/2006/picture">
  <w:body>
    {body}
    <w:sectPr>
      <w:footerReference w:type="default" r:id="{footer}"/>
      <w:pgSz w:w="11906" w:h="16838"/>
      <w:pgMar w:top="1300" w:right="1253" w:bottom="1300" w:left="1253" w:header="650" w:footer="650" w:gutter="0"/>
    </w:sectPr>
  </w:body>
</w:document>
